"""Output folders, the report, the dataset card and the Hub."""
