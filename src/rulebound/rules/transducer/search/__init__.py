"""Finding rules with hidden state: transducers and passes."""
