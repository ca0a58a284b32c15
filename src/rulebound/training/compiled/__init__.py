"""A small model's blocks and Muon as compiled loops. It is imported only when needed, since numba is slow to load."""
