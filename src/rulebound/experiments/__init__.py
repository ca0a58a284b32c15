"""Reproductions and benchmarks."""
