"""Measurements that are no comparison of recipes."""
