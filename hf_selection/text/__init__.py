"""From Arrow text columns to tokens."""
