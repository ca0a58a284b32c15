"""Hardened cursors and their model, as the values of an exported module."""

import inspect
from typing import Any

import torch

from rulebound.errors import RuleboundError
from rulebound.nn.transformer import Transformer, every_kind
from rulebound.rules.cursors import walker
from rulebound.rules.cursors.decoding import open_cursors, open_heads, why_not_walked
from rulebound.rules.cursors.reading import prior_of
from rulebound.rules.cursors.task import MALFORMED_DOUBT, SLACK, CodedCursorTask, CursorTask
from rulebound.rules.shared.module_source import Code
from rulebound.rules.window.export import arrays_of, in_base64, why_not_computed
from rulebound.structure.format import Format


def cursor_values(task: CursorTask, model: Transformer, twin: Transformer | None) -> dict[str, Any]:
    if reason := why_not_walked(model) or why_not_computed(model, blind=False):
        raise RuleboundError(f"this model cannot be written as Python: {reason}.")
    source = inspect.getsource(walker)
    return {
        "template": "cursors/module.py.jinja",
        "form": task.form,
        "in_columns": isinstance(task.form, Format),
        "lead": task.ignored_lead if isinstance(task, CodedCursorTask) else None,
        "tokens": dict(task.symbol_ids),
        "separators": list(task.separator_ids),
        "names": task.names,
        "spaced": task.spaced_answer,
        "room": (task.stretch, SLACK),
        "malformed": MALFORMED_DOUBT,
        "walker": Code(source[source.index("Window = ") :]),
        "models": {name: _model(own) for name, own in {"model": model, "twin": twin}.items() if own is not None},
    }


@torch.no_grad()
def _model(model: Transformer) -> dict[str, Any]:
    prior, heads = prior_of(model), open_heads(model)
    embedded = model.embedder(every_kind(prior.cursors.vocabulary, 1, ()))[0]
    arrays = arrays_of(model, embedded)
    shares = (arrays.pop("scores")[:, 0] - arrays.pop("null_score")).sigmoid()
    output = arrays.pop("output").unflatten(1, (model.settings.heads, -1))
    arrays["added"] = torch.einsum("h,vhd,whd->hvw", shares, arrays.pop("values"), output)[heads]
    arrays["start"] = embedded
    return {
        "backwards": bool(prior.backwards),
        "cursors": [[one.around, one.bias, one.written, one.places, one.heads] for one in open_cursors(model).values()],
        "weights": {
            name: (tuple(one.shape), in_base64(one.detach().numpy().astype("<f4"))) for name, one in arrays.items()
        },
    }
