"""Templates: rewriting a cell's fields after a few examples, as in FlashFill (Gulwani, POPL 2011).

Nothing here imports torch. `spellings` and `template` use the standard library alone, since exported modules hold them.
"""
