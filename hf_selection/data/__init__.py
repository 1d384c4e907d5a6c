"""Rows, columns, row identity, labels, the recipe, and readers of files."""
