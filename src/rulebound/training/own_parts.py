"""Trying a user's scheme, attention, relations and readout once, so that a slip is named before the first step."""

import copy
import inspect
from dataclasses import replace
from itertools import product
from random import Random
from typing import TypeVar

import torch
from torch import Tensor, nn

from rulebound.errors import RuleboundError
from rulebound.nn.attention import Attention
from rulebound.nn.positions.schemes import PositionScheme
from rulebound.nn.readouts import Readout
from rulebound.nn.transformer import Transformer, evaluating
from rulebound.structure.coordinates import Coordinates, Points
from rulebound.structure.relation import Relation
from rulebound.tasks.registry import users_code
from rulebound.tasks.task import Task
from rulebound.training.hardware import seeded

_ROWS = 3  # more than one, so that a missing batch axis shows
_LENGTH, _NOISE = 7, 0.1  # a length unlike any usual width, and noise of about the size of a weight
_LEAKS = "reads later tokens, so in training it would see the answer."
Part = TypeVar("Part", bound=nn.Module)
_CALLERS = {"embedding": "forward", "rotation": "angles", "score_bias": "bias"}
"""Each signal of a scheme, and the method through which the model asks for it."""


def check_own_parts(model: Transformer, task: Task) -> None:
    """Refuse a user's part that does nothing, has the wrong shape or sees the answer. Bundled parts are not run."""
    methods = [name for name, _ in inspect.getmembers(Attention, inspect.isfunction)]
    for module in model.modules():
        if isinstance(module, Attention) and _is_own(module) and not _overridden(module, Attention, *methods):
            raise RuleboundError(f"model.attention: {_name(module)} overrides no method of Attention. Define `mix`.")
        if isinstance(module, Attention) and _is_own(module):
            _check_attention(module, model.settings.causal)
    atoms = [] if model.prior is None else [atom for relation in model.prior.relations for atom in relation.atoms()]
    if not any(map(_is_own, [*atoms, model.positions, model.readout if isinstance(model.readout, Readout) else None])):
        return
    device = next(model.parameters()).device
    coordinates = model.hints.insert(task.draw_batch(Random("own parts"), _ROWS).coordinates)[0].to(device)
    with evaluating(model), seeded(device, 0):
        for relation in filter(_is_own, atoms):
            _check_relation(relation, coordinates)
        if model.positions is not None and _is_own(model.positions):
            _check_scheme(model.positions, coordinates, model.settings.head_width)
            if _reads_later_tokens(model, coordinates):
                raise RuleboundError(f"positions.scheme: {_name(model.positions)} {_LEAKS}")
        if isinstance(model.readout, Readout) and _is_own(model.readout):
            wanted = min(2, coordinates.length)
            sizes = {"batch": len(coordinates.tokens), "positions from streams.first on": wanted}
            sizes["outputs.count"] = model.readout._promised_scores or -1
            _check_shape(model(coordinates, last=wanted), model.readout, "forward", sizes)
            if _reads_later_tokens(model, coordinates):
                raise RuleboundError(f"model.readout: {_name(model.readout)} {_LEAKS} Mask with `streams.visible()`.")


def _check_attention(attention: Attention, causal: bool) -> None:
    """On a copy with noisy parameters, since one that starts at 0 could hide a leak until it has been trained."""
    name, cpu = _name(attention), torch.device("cpu")
    with seeded(cpu, 0):
        probe = _noisy(attention)
        hidden, other = torch.randn(2, _ROWS, _LENGTH, attention.width, dtype=probe.value.weight.dtype)
    bias = torch.full((1, 1, _LENGTH, _LENGTH), -torch.inf if causal else 0.0, dtype=hidden.dtype).triu(1)

    def outputs(inputs: Tensor, training: bool) -> Tensor:
        with torch.no_grad(), seeded(cpu, 0), users_code(name):
            return probe.train(training)(
                inputs, bias[..., : inputs.shape[1], : inputs.shape[1]], None, queries=inputs, angles=None
            )

    if _overridden(probe, Attention, "mix", "attend") and probe.identity_value is None:
        query = hidden.new_ones(_ROWS, probe.heads, _LENGTH, probe.head_width)
        with evaluating(probe), seeded(cpu, 0), users_code(name):
            mixed = probe.attend(hidden, query, query, query, bias)
        sizes = dict(zip(("batch", "heads", "queries", "head_width"), query.shape, strict=True))
        _check_shape(mixed, attention, _overridden(probe, Attention, "attend", "mix")[0], sizes)
    if outputs(hidden, False).isnan().any():
        raise RuleboundError(f"model.attention: {name} gives NaN. Mind that `bias` is -inf at masked keys.")
    for training, known in product((False, True), range(1, _LENGTH) if causal else ()):
        changed = outputs(torch.cat([hidden[:, :known], other[:, known:]], 1), training)
        if not _agree(outputs(hidden, training)[:, :known], changed[:, :known]):
            raise RuleboundError(
                f"model.attention: {name} {_LEAKS} Add `bias`, which holds the causal mask, to the scores, and let "
                f"nothing else pass from a token to an earlier one."
            )


def _reads_later_tokens(model: Transformer, coordinates: Coordinates) -> bool:
    if not model.settings.causal or coordinates.length < 2:
        return False
    probe, coordinates = _noisy(model), coordinates.to("cpu")
    tokens = coordinates.tokens.clone()
    tokens[:, -1] = (tokens[:, -1] == 0).long()
    outputs = []
    for own in (coordinates, replace(coordinates, tokens=tokens)):
        with evaluating(probe), seeded(torch.device("cpu"), 0):
            outputs.append(probe(own, last=2)[:, 0])
    return not _agree(*outputs)


@torch.no_grad()
def _noisy(part: Part) -> Part:
    probe = copy.deepcopy(part).cpu()
    for parameter in probe.parameters():
        parameter.add_(torch.randn_like(parameter), alpha=_NOISE)
    return probe


def _agree(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, rtol=1e-3, atol=1e-4, equal_nan=True)


def _check_relation(relation: Relation, coordinates: Coordinates) -> None:
    positions = coordinates.positions()
    holds = relation.holds(Points(coordinates, positions[None, :, None]), Points(coordinates, positions[None, None]))
    if isinstance(holds, Tensor) and holds.dtype != torch.bool:
        raise RuleboundError(
            f"{_name(relation)}.holds must return torch.bool, as a comparison does, not {holds.dtype}."
        )
    sizes = {"batch": len(coordinates.tokens), "queries": coordinates.length, "keys": coordinates.length}
    _check_shape(holds, relation, "holds", sizes, may_be_one=3, may_lack_axes=True)


def _check_scheme(scheme: PositionScheme, coordinates: Coordinates, head_width: int) -> None:
    given = _overridden(scheme, PositionScheme, *_CALLERS, *_CALLERS.values())
    if not (given or scheme.hinted):
        raise RuleboundError(
            f"positions.scheme: {_name(scheme)} gives no signal. Define `embedding`, `rotation` or `score_bias`."
        )
    for signal, caller in _CALLERS.items():
        arguments = inspect.signature(getattr(PositionScheme, caller)).parameters
        try:
            inspect.signature(getattr(type(scheme), caller)).bind(*arguments)
        except TypeError:
            raise RuleboundError(
                f"{_name(scheme)}.{caller} replaces a method that the model calls with ({', '.join(arguments)}). "
                f"Did you mean `{signal}`?"
            ) from None
    ids, (batch, length) = scheme.ids(coordinates), coordinates.tokens.shape
    _check_shape(ids, scheme, "number", {"batch": batch, "length": length, "levels": -1}, may_be_one=1)
    if "embedding" in given:
        sizes = {"batch": batch, "length": length, "width": scheme.width}
        _check_shape(scheme.embedding(ids), scheme, "embedding", sizes, may_be_one=3, may_lack_axes=True)
    if "rotation" in given:
        angles = scheme.rotation(ids, head_width)
        pairs = min(angles.shape[-1], head_width // 2) if isinstance(angles, Tensor) and angles.ndim else -1
        sizes = {"batch": batch, "length": length, "at most head_width // 2": pairs}
        _check_shape(angles, scheme, "rotation", sizes, may_be_one=1)
    if "score_bias" in given:
        bias = scheme.score_bias(ids[:, :, None, 0], ids[:, None, :, 0], 0)
        sizes = {"batch": batch, "heads": scheme.heads, "queries": length, "keys": length}
        _check_shape(bias, scheme, "score_bias", sizes, may_be_one=4 if scheme.stepwise else 2)


def _check_shape(
    result: object, part: object, method: str, sizes: dict[str, int], may_be_one: int = 0, may_lack_axes: bool = False
) -> None:
    """The first `may_be_one` axes broadcast, and with `may_lack_axes` may be left out. A size of -1 allows any."""
    if isinstance(result, Tensor):
        shape = (1,) * (len(sizes) - result.ndim) * may_lack_axes + tuple(result.shape)
        if len(shape) == len(sizes) and all(
            size in (-1, actual) or (actual == 1 and axis < may_be_one)
            for axis, (actual, size) in enumerate(zip(shape, sizes.values(), strict=True))
        ):
            return
    expected = ", ".join("any" if size < 0 else str(size) for size in sizes.values())
    found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
    raise RuleboundError(
        f"{_name(part)}.{method} must return a tensor of the shape ({', '.join(sizes)}), here ({expected}), "
        f"but returned {found}."
    )


def _overridden(part: object, base: type, *methods: str) -> list[str]:
    return [name for name in methods if getattr(type(part), name) is not getattr(base, name)]


def _is_own(part: object) -> bool:
    return part is not None and type(part).__module__.partition(".")[0] != "rulebound"


def _name(part: object) -> str:
    return type(part).__qualname__
