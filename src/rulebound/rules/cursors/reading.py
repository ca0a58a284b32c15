"""The transformer on what its cursors read. Without positions, keys of one symbol are alike and count as one."""

import torch
from torch import Tensor

from rulebound.nn.attention import Attention
from rulebound.nn.cursor_prior import CursorPrior
from rulebound.nn.prepared import LayerPattern, Prepared
from rulebound.nn.transformer import Block, Transformer, evaluating, every_kind
from rulebound.structure.pattern import Pattern

_ENTRIES_PER_BATCH = 2**20  # contexts times symbols times heads; this bounds memory only


def prior_of(model: Transformer) -> CursorPrior:
    assert isinstance(model.prior, CursorPrior)
    return model.prior


def logits_of_mass(model: Transformer, mass: Tensor, previous: Tensor) -> Tensor:
    """`mass` is (queries, symbols, heads), and `previous` has the token from which each query is asked."""
    queries, symbols, _ = mass.shape
    pattern = Pattern(previous.new_zeros(()).expand(1, queries, symbols), mass=mass.permute(2, 0, 1).contiguous()[None])
    return model.compute(Prepared(every_kind(symbols, 1, ()), (LayerPattern(previous, pattern),)))[0]


def logits_in_training(model: Transformer, mass: Tensor, previous: Tensor) -> Tensor:
    """What `logits_of_mass` gives. Where the bias alone decides, the softmax of a logarithm is just a quotient."""
    (block, *others), settings = model.blocks, model.settings
    if others or type(block) is not Block or type(attention := block.attention) is not Attention:
        return logits_of_mass(model, mass, previous)
    if (
        attention.sharpness
        or attention.null_score is None
        or settings.identity
        or settings.blind_queries
        or settings.dropout
    ):
        return logits_of_mass(model, mass, previous)
    kinds = model.embed(every_kind(mass.shape[1], 1, ()))[0]
    values = attention.value(block.norm(kinds)).unflatten(1, (settings.heads, -1)).transpose(0, 1)
    gates = (prior_of(model).table(0)[:, 0] - attention.null_score).exp()
    shares = gates / (gates * mass.sum(1) + 1)
    mixed = (mass.permute(2, 0, 1).contiguous() @ values).transpose(0, 1) * shares[..., None]
    return model.read(block.after_attention((kinds[previous] + attention.output(mixed.flatten(1)))[None]))[0]


def mass_of(model: Transformer, contexts: Tensor) -> tuple[Tensor, Tensor]:
    """A context has the symbol that each head reads or -1, and last the token from which it is asked."""
    prior, contexts = prior_of(model), contexts.long()
    mass = contexts[:, None, :-1] == torch.arange(prior.cursors.vocabulary)[:, None]
    return mass.to(prior.gates.dtype), contexts[:, -1]


def logits_of_contexts(model: Transformer, contexts: Tensor) -> Tensor:
    return logits_of_mass(model, *mass_of(model, contexts))


def batches_of(model: Transformer, contexts: Tensor) -> tuple[Tensor, ...]:
    return contexts.split(max(1, _ENTRIES_PER_BATCH // (contexts.shape[1] * prior_of(model).cursors.vocabulary)))


def best_tokens(model: Transformer, contexts: Tensor) -> Tensor:
    with evaluating(model):
        return torch.cat([logits_of_contexts(model, batch).argmax(-1) for batch in batches_of(model, contexts)])
