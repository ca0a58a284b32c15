"""The claims that compare recipes."""
