"""Proving Horn-clause problems, in names that training may never have shown."""
