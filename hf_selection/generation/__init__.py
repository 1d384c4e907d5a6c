"""Writing new targets with a model."""
