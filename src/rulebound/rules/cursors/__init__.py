"""Cursors: the coupling, learned by gradient descent and then hardened."""
