"""Approximate rules, for data with exceptions: an alignment, an ensemble and calibrated confidences."""
