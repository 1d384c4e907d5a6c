"""Training on subsets and their controls, to tell a gain from noise."""
