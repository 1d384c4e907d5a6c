"""Checks that add columns and change no row: wrong labels, and copies."""
