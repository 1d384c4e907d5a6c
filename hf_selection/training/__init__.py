"""Callbacks for a stock Trainer, and the short training runs behind the commands."""
