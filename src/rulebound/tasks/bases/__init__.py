"""The classes that tasks build on."""
