"""Where tokens stand (layouts) and who may look at whom (relations)."""
