"""Greedy decoding, and its fast paths."""
