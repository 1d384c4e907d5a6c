"""Scorers, which add columns, and the metric."""
