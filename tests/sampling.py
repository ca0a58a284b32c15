"""Slow tests take a sample of their cases, so that all tests end in minutes. RULEBOUND_ALL_CASES=1 runs every case."""

import os

import pytest

ALL_CASES = bool(os.environ.get("RULEBOUND_ALL_CASES"))

slow = pytest.mark.skipif(not ALL_CASES, reason="slow; RULEBOUND_ALL_CASES=1 runs it")
"""For a whole test of several seconds, where quicker ones go through the same code."""


def cases(sample, full):
    return full if ALL_CASES else sample
