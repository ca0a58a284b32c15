"""Transformers that follow rules beyond their training data, with evidence.

The public API is the names in `__all__`, and those from `pretrained` below, which need the extra hf and so stay out of
`import *`. They load on first use, so importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rulebound.errors import DoubtError, InputError, NoRuleError, RuleboundError, RuleboundWarning, UnsafeRepairError
from rulebound.version import __version__

if TYPE_CHECKING:
    from rulebound.analysis.collapse import measure_collapse
    from rulebound.analysis.inspection import Inspection
    from rulebound.api import (
        bench,
        data,
        evaluate,
        explain,
        export,
        list_tasks,
        load,
        records,
        report,
        reproduce,
        sweep,
        train,
    )
    from rulebound.certificate.certifier import Certificate
    from rulebound.nn.attention import Attention
    from rulebound.nn.positions.schemes import PositionScheme, PositionSettings
    from rulebound.nn.prior import MaskPrior, Prior
    from rulebound.nn.readouts import Readout
    from rulebound.nn.symbols import SymbolRows
    from rulebound.nn.transformer import ModelSettings, Transformer
    from rulebound.plugins import register
    from rulebound.pretrained.adapters import load_adapter as load_adapter
    from rulebound.pretrained.adapters import save_adapter as save_adapter
    from rulebound.pretrained.attaching import attach as attach
    from rulebound.pretrained.attaching import detach as detach
    from rulebound.pretrained.callbacks import SymbolCallback as SymbolCallback
    from rulebound.pretrained.collating import Collator as Collator
    from rulebound.pretrained.new_symbols import add_symbols as add_symbols
    from rulebound.pretrained_api import audit, repair
    from rulebound.progress import show_progress
    from rulebound.reporting.explorer import explore
    from rulebound.rules.shared.rule import Prediction
    from rulebound.runs.run import Run
    from rulebound.structure.coordinates import Coordinates, Points
    from rulebound.structure.example import Example
    from rulebound.structure.format import Answer, Field, Format
    from rulebound.structure.layout import Layout
    from rulebound.structure.layouts.columns import ColumnLayout
    from rulebound.structure.layouts.pointer import PointerLayout
    from rulebound.structure.layouts.text import TextLayout
    from rulebound.structure.masks import column_mask, draw_mask, neighbour_mask, partner_mask, slot_mask, window_mask
    from rulebound.structure.relation import AfterSameSymbol, KeyAt, KeyIn, Offset, Other, QueryIn, Relation, SameSymbol
    from rulebound.tasks.bases.columns import ColumnTask
    from rulebound.tasks.bases.text import TextTask
    from rulebound.tasks.machine import Machine
    from rulebound.tasks.task import Task
    from rulebound.training.callbacks import TrainingState

__all__ = [
    "AfterSameSymbol",
    "Answer",
    "Attention",
    "Certificate",
    "ColumnLayout",
    "ColumnTask",
    "Coordinates",
    "DoubtError",
    "Example",
    "Field",
    "Format",
    "InputError",
    "Inspection",
    "KeyAt",
    "KeyIn",
    "Layout",
    "Machine",
    "MaskPrior",
    "ModelSettings",
    "NoRuleError",
    "Offset",
    "Other",
    "PointerLayout",
    "Points",
    "PositionScheme",
    "PositionSettings",
    "Prediction",
    "Prior",
    "QueryIn",
    "Readout",
    "Relation",
    "RuleboundError",
    "RuleboundWarning",
    "Run",
    "SameSymbol",
    "SymbolRows",
    "Task",
    "TextLayout",
    "TextTask",
    "TrainingState",
    "Transformer",
    "UnsafeRepairError",
    "__version__",
    "audit",
    "bench",
    "column_mask",
    "data",
    "draw_mask",
    "evaluate",
    "explain",
    "explore",
    "export",
    "list_tasks",
    "load",
    "measure_collapse",
    "neighbour_mask",
    "partner_mask",
    "records",
    "register",
    "repair",
    "report",
    "reproduce",
    "show_progress",
    "slot_mask",
    "sweep",
    "train",
    "window_mask",
]

_HOMES = {
    "certificate.certifier": ("Certificate",),
    "analysis.collapse": ("measure_collapse",),
    "analysis.inspection": ("Inspection",),
    "training.callbacks": ("TrainingState",),
    "api": (
        *("bench", "data", "evaluate", "explain", "export", "list_tasks"),
        *("load", "records", "report", "reproduce", "sweep", "train"),
    ),
    "nn.attention": ("Attention",),
    "nn.prior": ("MaskPrior", "Prior"),
    "nn.symbols": ("SymbolRows",),
    "nn.transformer": ("ModelSettings", "Transformer"),
    "pretrained_api": ("audit", "repair"),
    "pretrained.adapters": ("load_adapter", "save_adapter"),
    "pretrained.attaching": ("attach", "detach"),
    "pretrained.callbacks": ("SymbolCallback",),
    "pretrained.collating": ("Collator",),
    "pretrained.new_symbols": ("add_symbols",),
    "progress": ("show_progress",),
    "reporting.explorer": ("explore",),
    "structure.coordinates": ("Coordinates", "Points"),
    "plugins": ("register",),
    "nn.positions.schemes": ("PositionScheme", "PositionSettings"),
    "nn.readouts": ("Readout",),
    "structure.layouts.pointer": ("PointerLayout",),
    "structure.layouts.text": ("TextLayout",),
    "tasks.bases.text": ("TextTask",),
    "structure.format": ("Answer", "Field", "Format"),
    "structure.example": ("Example",),
    "structure.layout": ("Layout",),
    "structure.layouts.columns": ("ColumnLayout",),
    "structure.masks": ("column_mask", "draw_mask", "neighbour_mask", "partner_mask", "slot_mask", "window_mask"),
    "structure.relation": ("AfterSameSymbol", "KeyAt", "KeyIn", "Offset", "Other", "QueryIn", "Relation", "SameSymbol"),
    "tasks.bases.columns": ("ColumnTask",),
    "tasks.machine": ("Machine",),
    "tasks.task": ("Task",),
    "runs.run": ("Run",),
    "rules.shared.rule": ("Prediction",),
}


def __getattr__(name: str) -> Any:
    if name == "psl":
        return import_module("rulebound.psl")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"rulebound.{home}"), name)
    raise AttributeError(f"module 'rulebound' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
