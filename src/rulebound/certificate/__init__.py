"""The proof that a model follows its machine at every length."""
