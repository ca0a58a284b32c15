"""Measurements of a trained model: scores on test splits, and what its weights show."""
