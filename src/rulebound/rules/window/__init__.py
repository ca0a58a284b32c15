"""Windows: rules in which each answer symbol depends on a few aligned symbols."""
