"""Which of a block's layers the compiled loops are known to compute, and running those."""

import math

import torch
from torch import Tensor, nn

from rulebound.nn.attention import Attention
from rulebound.nn.kernels import RMSNorm
from rulebound.nn.transformer import Block, FeedForward
from rulebound.training.compiled.layers import AttentionLayer, FeedForwardLayer
from rulebound.training.compiled.vectors import LANES

_LONGEST_ROW = 128  # tokens; the loops skip no masked key, so on longer rows `BlockAttention` catches up


class LoopLayers:
    """What `Block.compiled` holds. Each method gives None for a layer or an input that it does not know."""

    def attend(self, block: Block, hidden: Tensor, relations: Tensor, table: Tensor) -> Tensor | None:
        attention = block.attention
        if type(attention) is not Attention or block.start is not None or hidden.shape[1] > _LONGEST_ROW:
            return None
        if attention.null_score is not None or attention.identity_score is not None or not attention.sharpness:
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
    """Whether this is a training step in float32, through an RMS norm and linear layers of whole vectors."""
    if not (torch.is_grad_enabled() and hidden.is_cpu and hidden.dtype == torch.float32 and hidden.numel()):
        return False
    if type(norm) is not RMSNorm or torch.is_autocast_enabled("cpu") or _is_hooked(norm, *linears):
        return False
    return all(type(one) is nn.Linear and one.bias is None and one.in_features % LANES == 0 for one in linears)


def _is_hooked(*modules: nn.Module) -> bool:
    """The loops call no module, so a hook would not run."""
    return any(one._forward_hooks or one._forward_pre_hooks or one._backward_hooks for one in modules)
