"""What every step shares: reading and adding columns, recipes, processes and models."""
