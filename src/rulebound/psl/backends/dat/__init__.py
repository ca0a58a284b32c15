"""The Discrete-Attention-only Transformer."""
