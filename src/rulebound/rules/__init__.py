"""The kinds of rule. Each is one folder behind the interface `shared.rule.Rule`."""
