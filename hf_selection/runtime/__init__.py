"""Processes, chunks of work, the cache, and files that are written whole."""
