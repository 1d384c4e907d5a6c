"""Rules that read score columns and keep rows."""
