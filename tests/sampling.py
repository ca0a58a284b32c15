"""Slow tests take a sample of their cases, so that all tests end in minutes. RULEBOUND_ALL_CASES=1 runs every case."""

import os

ALL_CASES = bool(os.environ.get("RULEBOUND_ALL_CASES"))


def cases(sample, full):
    return full if ALL_CASES else sample
