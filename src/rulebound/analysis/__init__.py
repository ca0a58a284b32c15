"""Measurements of a trained model: scores on test splits, and the certificate."""
