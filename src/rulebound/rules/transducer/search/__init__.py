"""Finding rules with hidden state: machines and passes."""
