"""Transducers: rules with hidden state, and perhaps a counter or a stack, whose trace the model learns."""
