"""The stages of reading a file of examples. `rulebound.tasks.examples` calls them in order."""
