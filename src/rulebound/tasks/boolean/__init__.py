"""Boolean functions with an unseen region."""
