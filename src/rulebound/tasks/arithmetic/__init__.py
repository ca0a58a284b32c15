"""Addition and multiplication."""
