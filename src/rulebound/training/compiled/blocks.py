"""Which of a model's layers the compiled loops are known to compute, and running those."""

import math
from itertools import cycle, islice

import torch
from torch import Tensor, nn

from rulebound.nn.attention import Attention
from rulebound.nn.kernels import RMSNorm
from rulebound.nn.positions.bundled import Coupled
from rulebound.nn.transformer import Block, FeedForward, TokenEmbedder, Transformer
from rulebound.structure.coordinates import Coordinates
from rulebound.training.compiled.ends import EmbeddingSum, Reading
from rulebound.training.compiled.layers import AttentionLayer, FeedForwardLayer
from rulebound.training.compiled.vectors import LANES

_LONGEST_ROW = 128  # tokens; the loops skip no masked key, so on longer rows `BlockAttention` catches up


class LoopLayers:
    """The `CompiledLayers` of a model and its blocks."""

    def embed(self, model: Transformer, coordinates: Coordinates) -> Tensor | None:
        embedder, scheme = model.embedder, model.positions
        if type(embedder) is not TokenEmbedder or embedder.segments is not None or embedder.token_scale != 1:
            return None
        if type(scheme) is not Coupled or _is_hooked(embedder, scheme):
            return None
        ids = torch.cat([coordinates.tokens[..., None], scheme.ids(coordinates)], 2)
        tables = [embedder.tokens, *islice(cycle(scheme.tables), ids.shape[2] - 1)]
        if not all(map(_is_plain_table, tables)):
            return None
        return EmbeddingSum.apply(ids, model.settings.dropout * model.training, *(table.weight for table in tables))

    def read(self, model: Transformer, hidden: Tensor) -> Tensor | None:
        if not _is_plain(hidden, model.norm, model.readout):
            return None
        return Reading.apply(hidden, model.norm.weight, model.readout.weight, model.norm.eps)

    def attend(self, block: Block, hidden: Tensor, relations: Tensor, table: Tensor) -> Tensor | None:
        attention = block.attention
        if type(attention) is not Attention or block.start is not None or hidden.shape[1] > _LONGEST_ROW:
            return None
        if attention.null_score is not None or attention.identity_score is not None or not attention.sharpness:
            return None
        if relations.shape[2] != hidden.shape[1] or not relations.numel():
            return None
        linears = attention.query, attention.key, attention.value, attention.output
        if attention.head_width % LANES or _is_hooked(block, attention) or not _is_plain(hidden, block.norm, *linears):
            return None
        weights = block.norm.weight, *(linear.weight for linear in linears)
        scale = attention.sharpness / math.sqrt(attention.head_width)
        settings = scale, block.norm.eps, block.dropout * block.training
        return AttentionLayer.apply(hidden, *weights, table, relations, *settings)

    def feed_forward(self, layer: nn.Module, hidden: Tensor, dropout: float) -> Tensor | None:
        if type(layer) is not FeedForward or layer.activation != "geglu" or _is_hooked(layer):
            return None
        if not _is_plain(hidden, layer.norm, layer.up, layer.down):
            return None
        weights = layer.norm.weight, layer.up.weight, layer.down.weight
        return FeedForwardLayer.apply(hidden, *weights, layer.norm.eps, dropout)


def _is_plain(hidden: Tensor, norm: nn.Module, *linears: nn.Module) -> bool:
    """Whether the way leads through an RMS norm, and linear layers of whole vectors."""
    if not _is_plain_input(hidden) or type(norm) is not RMSNorm or _is_hooked(norm, *linears):
        return False
    return all(type(one) is nn.Linear and one.bias is None and one.in_features % LANES == 0 for one in linears)


def _is_plain_table(table: nn.Module) -> bool:
    if type(table) is not nn.Embedding or _is_hooked(table) or not _is_plain_input(table.weight):
        return False
    is_special = table.padding_idx is not None or table.max_norm is not None or table.scale_grad_by_freq or table.sparse
    return not is_special and table.embedding_dim % LANES == 0


def _is_plain_input(tensor: Tensor) -> bool:
    """Whether this is a training step on the CPU, in float32."""
    is_training = torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    return is_training and tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() > 0


def _is_hooked(*modules: nn.Module) -> bool:
    """The loops call no module, so a hook would not run."""
    return any(one._forward_hooks or one._forward_pre_hooks or one._backward_hooks for one in modules)
