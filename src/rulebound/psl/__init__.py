"""PSL: symbolic programs, run directly or compiled into exact transformers. The engine does not import torch."""

from rulebound.psl.backends.execution import Backend, Pass, Snapshot
from rulebound.psl.compiler import check, compile, load, run, write_qkvl
from rulebound.psl.ir import Program
from rulebound.psl.sources import bundled_programs
from rulebound.psl.syntax.parser import parse
from rulebound.psl.turing import TuringMachine

__all__ = [
    "Backend",
    "Pass",
    "Program",
    "Snapshot",
    "TuringMachine",
    "bundled_programs",
    "check",
    "compile",
    "load",
    "parse",
    "run",
    "write_qkvl",
]
