"""QKVL, the reference implementation's form of a program."""
