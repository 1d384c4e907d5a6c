"""Errors that a job may turn into a finding."""


class NoEvidenceError(ValueError):
    """Nothing in the data tells good rows from bad ones."""
