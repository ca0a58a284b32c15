"""Templatic generation."""
