"""Mending rows instead of removing them."""
