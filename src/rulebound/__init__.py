"""Transformers that follow rules beyond their training data, with evidence.

The imports below are the one list of public names. Type checkers read them as they stand. At run time each name loads
on first use, so importing the package does not import torch. Those from `pretrained` need the extra hf, and so stay
out of `import *`.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rulebound import memory

if TYPE_CHECKING:
    from rulebound.analysis.collapse import measure_collapse as measure_collapse
    from rulebound.analysis.inspection import Inspection as Inspection
    from rulebound.api import bench as bench
    from rulebound.api import compare as compare
    from rulebound.api import data as data
    from rulebound.api import evaluate as evaluate
    from rulebound.api import explain as explain
    from rulebound.api import export as export
    from rulebound.api import list_tasks as list_tasks
    from rulebound.api import load as load
    from rulebound.api import records as records
    from rulebound.api import report as report
    from rulebound.api import reproduce as reproduce
    from rulebound.api import sweep as sweep
    from rulebound.api import train as train
    from rulebound.certificate.record import Certificate as Certificate
    from rulebound.errors import DoubtError as DoubtError
    from rulebound.errors import InputError as InputError
    from rulebound.errors import NoRuleError as NoRuleError
    from rulebound.errors import RuleboundError as RuleboundError
    from rulebound.errors import RuleboundWarning as RuleboundWarning
    from rulebound.errors import UnsafeRepairError as UnsafeRepairError
    from rulebound.fill_api import fill as fill
    from rulebound.nn.attention import Attention as Attention
    from rulebound.nn.cursors import Cursors as Cursors
    from rulebound.nn.positions.schemes import PositionScheme as PositionScheme
    from rulebound.nn.positions.schemes import PositionSettings as PositionSettings
    from rulebound.nn.prior import MaskPrior as MaskPrior
    from rulebound.nn.prior import Prior as Prior
    from rulebound.nn.readouts import Readout as Readout
    from rulebound.nn.settings import ModelSettings as ModelSettings
    from rulebound.nn.symbols import SymbolRows as SymbolRows
    from rulebound.nn.transformer import Transformer as Transformer
    from rulebound.plugins import register as register
    from rulebound.pretrained.adapters import load_adapter as load_adapter
    from rulebound.pretrained.adapters import save_adapter as save_adapter
    from rulebound.pretrained.attaching import attach as attach
    from rulebound.pretrained.attaching import detach as detach
    from rulebound.pretrained.callbacks import SymbolCallback as SymbolCallback
    from rulebound.pretrained.collating import Collator as Collator
    from rulebound.pretrained.new_symbols import add_symbols as add_symbols
    from rulebound.pretrained_api import audit as audit
    from rulebound.pretrained_api import repair as repair
    from rulebound.progress import show_progress as show_progress
    from rulebound.reporting.explorer import explore as explore
    from rulebound.rules.shared.rule import Prediction as Prediction
    from rulebound.runs.run import Run as Run
    from rulebound.structure.coordinates import Coordinates as Coordinates
    from rulebound.structure.coordinates import Points as Points
    from rulebound.structure.example import Example as Example
    from rulebound.structure.format import Answer as Answer
    from rulebound.structure.format import Field as Field
    from rulebound.structure.format import Format as Format
    from rulebound.structure.layout import Layout as Layout
    from rulebound.structure.layouts.columns import ColumnLayout as ColumnLayout
    from rulebound.structure.layouts.pointer import PointerLayout as PointerLayout
    from rulebound.structure.layouts.text import TextLayout as TextLayout
    from rulebound.structure.masks import column_mask as column_mask
    from rulebound.structure.masks import draw_mask as draw_mask
    from rulebound.structure.masks import neighbour_mask as neighbour_mask
    from rulebound.structure.masks import partner_mask as partner_mask
    from rulebound.structure.masks import slot_mask as slot_mask
    from rulebound.structure.masks import window_mask as window_mask
    from rulebound.structure.relation import AfterSameSymbol as AfterSameSymbol
    from rulebound.structure.relation import KeyAt as KeyAt
    from rulebound.structure.relation import KeyIn as KeyIn
    from rulebound.structure.relation import Offset as Offset
    from rulebound.structure.relation import Other as Other
    from rulebound.structure.relation import QueryIn as QueryIn
    from rulebound.structure.relation import Relation as Relation
    from rulebound.structure.relation import SameSymbol as SameSymbol
    from rulebound.tasks.bases.columns import ColumnTask as ColumnTask
    from rulebound.tasks.bases.text import TextTask as TextTask
    from rulebound.tasks.machine import Machine as Machine
    from rulebound.tasks.task import Task as Task
    from rulebound.training.callbacks import TrainingState as TrainingState
    from rulebound.version import __version__ as __version__

_HOMES = {
    node.names[0].name: node.module
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("rulebound.")
}


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name == "psl":
        return import_module("rulebound.psl")
    if name not in _HOMES:
        raise AttributeError(f"module 'rulebound' has no attribute {name!r}")
    with memory.collector_paused():  # importing torch makes many objects, and nearly all of them stay
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(name for name, home in _HOMES.items() if not home.startswith("rulebound.pretrained."))
