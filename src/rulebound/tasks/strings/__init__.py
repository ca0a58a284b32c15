"""Copying, parity, minesweeper and plain text."""
