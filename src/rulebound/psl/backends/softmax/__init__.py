"""A program as an ordinary transformer."""
