"""The 15 tasks of Delétang et al. (arXiv 2207.02098). Each task's symbols are in the order of the authors' codes."""

from rulebound.tasks.bases.defined import DefinedTask
from rulebound.tasks.chomsky.binary_addition import BinaryAddition
from rulebound.tasks.chomsky.binary_multiplication import BinaryMultiplication
from rulebound.tasks.chomsky.bucket_sort import BucketSort
from rulebound.tasks.chomsky.compute_sqrt import ComputeSqrt
from rulebound.tasks.chomsky.cycle_navigation import CycleNavigation
from rulebound.tasks.chomsky.duplicate_string import DuplicateString
from rulebound.tasks.chomsky.even_pairs import EvenPairs
from rulebound.tasks.chomsky.missing_duplicate_string import MissingDuplicateString
from rulebound.tasks.chomsky.modular_arithmetic import ModularArithmetic
from rulebound.tasks.chomsky.modular_arithmetic_brackets import ModularArithmeticBrackets
from rulebound.tasks.chomsky.odds_first import OddsFirst
from rulebound.tasks.chomsky.parity_check import ParityCheck
from rulebound.tasks.chomsky.reverse_string import ReverseString
from rulebound.tasks.chomsky.solve_equation import SolveEquation
from rulebound.tasks.chomsky.stack_manipulation import StackManipulation

CHOMSKY_TASKS: dict[str, type[DefinedTask]] = {
    "even-pairs": EvenPairs,
    "parity-check": ParityCheck,
    "cycle-navigation": CycleNavigation,
    "modular-arithmetic": ModularArithmetic,
    "stack-manipulation": StackManipulation,
    "reverse-string": ReverseString,
    "modular-arithmetic-brackets": ModularArithmeticBrackets,
    "solve-equation": SolveEquation,
    "duplicate-string": DuplicateString,
    "missing-duplicate-string": MissingDuplicateString,
    "odds-first": OddsFirst,
    "binary-addition": BinaryAddition,
    "binary-multiplication": BinaryMultiplication,
    "compute-sqrt": ComputeSqrt,
    "bucket-sort": BucketSort,
}
"""Four regular tasks, four deterministic context-free ones and seven context-sensitive ones, in that order."""
