"""Published claims, measured again."""
