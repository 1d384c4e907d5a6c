"""A person's verdicts on labels: the log that keeps them, the page and the spreadsheet."""
