"""The model of a window, as the few arrays and relations that an exported module computes with."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from rulebound.decoding.contexts import why_no_contexts
from rulebound.decoding.parts import unknown_parts
from rulebound.errors import RuleboundError, quote
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import Transformer, every_kind
from rulebound.rules.window.table import Tap
from rulebound.structure.format import ANSWER_SEGMENT, Format
from rulebound.structure.relation import AllOf, KeyAt, KeyIn, Offset, Relation

_MAY_DIFFER = {
    *("width", "heads", "head_width", "feed_forward", "tied", "dropout"),
    *("start", "query_key_scale", "value_scale", "readout_scale"),
}
_ENDS = {"from_start": "first", "from_end": "last"}
_FIELD_KEYS = ("name", "symbols", "spaces", "align", "mirrored", "pad", "pad_side", "size", "may_be_empty")
_ANSWER_KEYS = {"direction", "width_of", "extra", "pad", "pad_side", "least", "scratchpad", "symbols", "spaced"}
_LINE = 96  # characters of base64, which fit a module's line with their indent and quotes


def window_values(model: Transformer, format: Format) -> dict[str, Any]:
    """What the template of a window needs to answer. A model that its code would not compute is refused."""
    if reason := why_not_computed(model, blind=True) or why_no_contexts(model):
        raise RuleboundError(f"this model cannot be written as Python: {reason}. Use --to onnx.")
    assert model.prior is not None
    relations = [_relation(relation, format) for relation in model.prior.relations]
    if None in relations:
        label = quote(model.prior.labels[relations.index(None)])
        raise RuleboundError(f"the relation {label} cannot be written as Python. Use --to onnx.")
    return {
        "template": "window/module.py.jinja",
        "form": format,
        "ignores_equals": "=" not in format.symbol_ids and "=" not in format.suffix,
        "fields": [{key: getattr(field, key) for key in _FIELD_KEYS} for field in format.fields],
        "answer": format.answer.model_dump(include=_ANSWER_KEYS),
        "relations": relations,
        "taps": [],
        "hashes": {},
        "weights": {"model": _encoded(model, len(format.vocabulary))},
    }


def with_evidence(
    values: dict[str, Any], taps: Sequence[Tap], hashes: Mapping[str, np.ndarray], twin: Transformer | None
) -> dict[str, Any]:
    """The `values`, and what the template needs to doubt new pairs and contexts."""
    twins = {} if twin is None else {"twin": _encoded(twin, len(values["form"].vocabulary))}
    return values | {
        "taps": [tap._asdict() for tap in taps],
        "hashes": {name: in_base64(array.astype("<i8")) for name, array in hashes.items()},
        "weights": values["weights"] | twins,
    }


def why_not_computed(model: Transformer, blind: bool) -> str | None:
    """Why the few lines of NumPy in a module are not known to be this model."""
    computed = ModelSettings(blind_queries=blind, null_key=True, sharpness=0.0)
    for key, value in model.settings:
        if key not in _MAY_DIFFER and value != getattr(computed, key):
            return f"model.{key} is {value}, and a module computes only {getattr(computed, key)}"
    if not model.settings.feed_forward:
        return "it has no feed-forward layer"
    for path, phrase in unknown_parts(model).items():
        return f"its module `{path}` is {phrase}"
    return None if type(model.readout) is torch.nn.Linear else "its readout is no table"


def _relation(relation: Relation, format: Format) -> tuple[str, int | None, tuple[str, ...]] | None:
    """The segment, the offset and the ends of a relation such as discovery makes, or None for any other."""
    segments, offsets, ends = set[str](), set[int](), set[str]()
    for part in _conditions(relation):
        if type(part) is KeyIn:
            segments.update(part.segments)
        elif type(part) is KeyAt and part.level in _ENDS and part.value == 1:
            ends.add(_ENDS[part.level])
        elif (
            type(part) is Offset and part.low is not None and part.model_copy(update={"name": None}) == Offset(part.low)
        ):
            offsets.add(part.low - 1)  # the query is the token before the one being written
        else:
            return None
    names = {field.name for field in format.fields} | (set() if ends else {ANSWER_SEGMENT})
    if len(segments) != 1 or not segments <= names or len(offsets) > 1 or not (offsets or ends):
        return None
    return segments.pop(), min(offsets, default=None), tuple(sorted(ends))


def _conditions(relation: Relation) -> list[Relation]:
    return [one for part in relation.parts for one in _conditions(part)] if type(relation) is AllOf else [relation]


@torch.no_grad()
def arrays_of(model: Transformer, embedded: torch.Tensor) -> dict[str, torch.Tensor]:
    """`embedded` has a row for each token."""
    block: Any = model.blocks[0]
    assert model.prior is not None
    return {
        "scores": functional.logsigmoid(model.prior.gates[0]).masked_fill(~model.prior.open[0], -torch.inf),
        "null_score": block.attention.null_score,
        "values": block.attention.value(block.norm(embedded)).unflatten(-1, (model.settings.heads, -1)),
        "start": block.start,
        "output": block.attention.output.weight,
        "norm_after": block.norm_after.weight,
        "inner_norm": block.feed_forward.norm.weight,
        "up": block.feed_forward.up.weight,
        "down": block.feed_forward.down.weight,
        "final_norm": model.get_parameter("norm.weight"),
        "readout": model.get_parameter("readout.weight"),
    }


def _encoded(model: Transformer, vocabulary: int) -> dict[str, tuple[tuple[int, ...], list[str]]]:
    embedded = model.embedder(every_kind(vocabulary, 1, (), model.device))[0]
    return {
        name: (tuple(array.shape), in_base64(array.detach().float().cpu().numpy().astype("<f4")))
        for name, array in arrays_of(model, embedded).items()
    }


def in_base64(array: np.ndarray) -> list[str]:
    text = base64.b64encode(array.tobytes()).decode()
    return [text[start : start + _LINE] for start in range(0, len(text), _LINE)]
