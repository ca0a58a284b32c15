"""What the certifier has an argument for. All else is `unsupported`, be it a user's subclass or a new option.

To add an option here, first show that `receptive_field.py` and `problem_graph.py` account for it, and let the random
tasks of the tests use it.
"""

from collections.abc import Container
from typing import Any

from pydantic import BaseModel

from rulebound.certificate.proof import UnsupportedError
from rulebound.certificate.rounding import READOUTS
from rulebound.decoding.contexts import why_no_contexts
from rulebound.decoding.parts import unknown_parts
from rulebound.errors import quote
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import Transformer
from rulebound.structure.format import Answer, Field, Format
from rulebound.structure.layouts.columns import ColumnLayout
from rulebound.structure.relation import AllOf, AnyOf, KeyAt, KeyIn, Not, Offset, Other, QueryIn
from rulebound.tasks.abilities import InColumns, in_columns
from rulebound.tasks.machine import Machine
from rulebound.tasks.task import Task

ANY = None
"""Every value of an option is covered. Settings inside it are still looked up by their own type."""

_BOTH = (False, True)
_SIDES = ("left", "right")
_PLACES = ("from_start", "from_end")
_OFFSET_LEVELS = ("column", "descending")

OPTIONS: dict[type[BaseModel], dict[str, Container[Any] | None]] = {
    Field: {
        "name": ANY,
        "symbols": ANY,
        "align": _SIDES,
        "mirrored": _BOTH,
        "pad": ANY,
        "size": ANY,
        "backwards": _BOTH,
        "may_be_empty": (False,),
    },
    Answer: {
        "symbols": ANY,
        "direction": ("left-to-right", "right-to-left"),
        "width_of": ANY,
        "extra": ANY,
        "pad": ANY,
        "pad_side": _SIDES,
        "least": ANY,
        "closed": _BOTH,
        "scratchpad": _BOTH,
        "spaced": _BOTH,
    },
    Format: {
        "prefix": ANY,
        "separators": ANY,
        "suffix": ANY,
        "spaced": _BOTH,
        "fields": ANY,
        "answer": ANY,
        "spare": (0,),
    },
    ColumnLayout: {
        "kind": ANY,
        "format": ANY,
        "levels": (*_OFFSET_LEVELS, *_PLACES),
        "relation_levels": _PLACES,
    },
    Offset: {
        "kind": ANY,
        "name": ANY,
        "low": ANY,
        "high": ANY,
        "level": _OFFSET_LEVELS,
        "key_level": (None, *_OFFSET_LEVELS),
    },
    KeyAt: {"kind": ANY, "name": ANY, "level": _PLACES, "value": ANY},
    KeyIn: {"kind": ANY, "name": ANY, "segments": ANY},
    QueryIn: {"kind": ANY, "name": ANY, "segments": ANY},
    Other: {"kind": ANY, "name": ANY},
    AllOf: {"kind": ANY, "name": ANY, "parts": ANY},
    AnyOf: {"kind": ANY, "name": ANY, "parts": ANY},
    Not: {"kind": ANY, "name": ANY, "part": ANY},
    ModelSettings: {
        "width": ANY,
        "layers": ANY,
        "heads": ANY,
        "head_width": ANY,
        "feed_forward": ANY,
        "feed_forward_layers": ANY,
        "activation": ("geglu", "gelu", "relu"),
        "norm": ("rms", "layer", "none"),
        "norm_after_attention": _BOTH,
        "final_norm": _BOTH,
        "null_key": _BOTH,
        "identity": _BOTH,
        "causal": (True,),
        "embed_segments": _BOTH,
        "blind_queries": _BOTH,
        "sharpness": ANY,
        "query_key_scale": ANY,
        "start": ANY,  # it chooses the first weights only
        "value_scale": ANY,
        "readout": ("token",),
        "tied": _BOTH,
        "readout_scale": ANY,
        "attention": ("softmax",),
        "dropout": ANY,  # the certifier and the decoders run a model in evaluation mode
    },
}
"""By exact type and by name, the values of each option that are covered. A tuple's members are looked up one by one."""

_EXPLANATIONS: dict[tuple[type[BaseModel], str], str] = {
    (Format, "spare"): "pads the fields beyond the longest one",
    (Offset, "level"): "compares levels other than the column (to mirror a field, set `mirrored` in the format)",
    (Offset, "key_level"): "compares levels other than the column (to mirror a field, set `mirrored` in the format)",
    (KeyAt, "level"): "depends on an absolute position",
}


def has_column_machine(task: Task) -> bool:
    """Whether the task writes in columns and gives a machine."""
    return isinstance(task, InColumns) and task.machine is not None


def check_covered(model: Transformer, task: Task) -> None:
    """Raise `UnsupportedError` unless the task, and the model but for its readout, are made of what is listed."""
    if not has_column_machine(task):
        raise UnsupportedError("its task gives no state machine over columns to check it against")
    if type(task.machine) is not Machine:
        raise UnsupportedError(_no_argument(f"its machine is of the class {type(task.machine).__name__}"))
    check_parts(model, task)


def check_parts(model: Transformer, task: Task) -> None:
    """The same for a task in columns, whatever rule it is checked against."""
    if step := in_columns(task).overridden_step():
        raise UnsupportedError(_no_argument(f"its task overrides `{step}`"))
    check_options(task.layout, "its layout")
    for field in in_columns(task).column_layout().format.fields:
        if field.size is not None and field.pad is not None:
            raise UnsupportedError(_no_argument(f"its field {quote(field.name)} has both a size and a pad"))
    for path, phrase in unknown_parts(model).items():
        if path.partition(".")[0] != "readout":
            raise UnsupportedError(_no_argument(f"{f'its module `{path}`' if path else 'it'} is {phrase}"))
    if reason := why_no_contexts(model):
        raise UnsupportedError(reason)
    check_architecture(model)
    assert model.prior is not None
    # A closed relation still hides keys from later ones. Those after the last open one have no effect.
    last_open = max(model.prior.open.flatten(0, 1).any(0).nonzero()[:, 0].tolist(), default=-1)
    for relation in model.prior.relations[: last_open + 1]:
        check_options(relation, f"its relation {quote(relation.label)}")


def check_architecture(model: Transformer) -> None:
    check_options(model.settings, "its architecture")


def check_readout(model: Transformer) -> None:
    """Asked apart from the rest, because an input that a user's own readout gets wrong still refutes the model."""
    for path, phrase in unknown_parts(model).items():
        raise UnsupportedError(_no_argument(f"its module `{path}` is {phrase}"))
    if type(model.readout) not in READOUTS:
        raise UnsupportedError(_no_argument(f"its readout is of the class {type(model.readout).__name__}"))


def check_options(settings: BaseModel, owner: str) -> None:
    kind = type(settings)
    if kind not in OPTIONS:
        raise UnsupportedError(_no_argument(f"{owner} uses the class {kind.__name__}"))
    for name in kind.model_fields:
        if name not in OPTIONS[kind]:
            raise UnsupportedError(_no_argument(f"{owner} has the option {kind.__name__}.{name}"))
        covered, given = OPTIONS[kind][name], getattr(settings, name)
        for value in given if isinstance(given, tuple) else (given,):
            if isinstance(value, BaseModel):
                check_options(value, owner)
            elif covered is not None and value not in covered:
                unlisted = _no_argument(f"sets {kind.__name__}.{name} to {value!r}")
                raise UnsupportedError(f"{owner} {_EXPLANATIONS.get((kind, name), unlisted)}")


def _no_argument(fact: str) -> str:
    return f"{fact}, for which the certifier has no argument"
