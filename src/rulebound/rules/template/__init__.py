"""A template as a kind of rule. The search and the program are in `rulebound.templates`, which needs no torch."""
