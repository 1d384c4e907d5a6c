"""The `hf-selection` command. Only this package prints or exits."""
