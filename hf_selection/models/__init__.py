"""Loading, running and fine-tuning models."""
