"""The error that stops a run which cannot be tracked."""

PACKING = "Packing merges rows before training sees them. Set `packing=False`; `padding_free` is fine."


class TrackingError(ValueError):
    """Training is set up in a way that hides which row is which, or whether the model got it right."""
