"""Tasks: a small class each, on a few shared bases."""
