"""The error that stops a run which cannot be tracked."""


class TrackingError(ValueError):
    """Training is set up in a way that hides which row is which, or whether the model got it right."""
