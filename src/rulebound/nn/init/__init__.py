"""Weights that start with a structure, or are built by hand."""
