"""The 15 tasks of Delétang et al. (arXiv 2207.02098). Each task's symbols are in the order of the authors' codes."""

from rulebound.tasks.bases.defined import DefinedTask
from rulebound.tasks.chomsky import context_free, context_sensitive, regular

CHOMSKY_TASKS: dict[str, type[DefinedTask]] = {
    "even-pairs": regular.EvenPairs,
    "parity-check": regular.ParityCheck,
    "cycle-navigation": regular.CycleNavigation,
    "modular-arithmetic": regular.ModularArithmetic,
    "stack-manipulation": context_free.StackManipulation,
    "reverse-string": context_free.ReverseString,
    "modular-arithmetic-brackets": context_free.ModularArithmeticBrackets,
    "solve-equation": context_free.SolveEquation,
    "duplicate-string": context_sensitive.DuplicateString,
    "missing-duplicate-string": context_sensitive.MissingDuplicateString,
    "odds-first": context_sensitive.OddsFirst,
    "binary-addition": context_sensitive.BinaryAddition,
    "binary-multiplication": context_sensitive.BinaryMultiplication,
    "compute-sqrt": context_sensitive.ComputeSqrt,
    "bucket-sort": context_sensitive.BucketSort,
}
