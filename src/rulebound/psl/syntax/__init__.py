"""From PSL text to a program."""
