"""Finding a layout in a file of examples, and judging the model that is trained on it."""
