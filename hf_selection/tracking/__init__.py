"""Recording how each row fares during training."""
