"""Weights that are initialised with a structure, or are built by hand."""
