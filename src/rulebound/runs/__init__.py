"""A run's folder: making it, opening it and exporting its model."""
