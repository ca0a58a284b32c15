"""The parts of a model that fast decoding and the certificate know.

Both run a model piece by piece, on a few tokens at a time. That equals the forward pass only if attention is the one
place where tokens meet, which is known of the classes here and of no others, their subclasses included.
"""

from torch import nn

from rulebound.nn.attention import Attention
from rulebound.nn.kernels import RMSNorm
from rulebound.nn.positions.schemes import Positions
from rulebound.nn.prior import MaskPrior, Prior
from rulebound.nn.transformer import Block, FeedForward, TiedReadout, TokenEmbedder, Transformer

_OWN = (Transformer, TokenEmbedder, Positions, Prior, MaskPrior, Block, Attention, FeedForward, RMSNorm, TiedReadout)
_TORCH = (nn.Embedding, nn.Linear, nn.LayerNorm, nn.Identity, nn.ModuleList)


def unknown_parts(model: nn.Module) -> dict[str, str]:
    """Each module whose behaviour is not known: its path in the model, and a phrase that says what it is."""
    unknown = {}
    for path, module in model.named_modules():
        kind = type(module)
        if path.startswith("positions."):  # a position scheme builds its own modules
            continue
        if isinstance(module, Positions) and module.stepwise:
            kind = Positions
        if kind not in _OWN and kind not in _TORCH:
            unknown[path] = f"of the class {kind.__name__}"
        elif module._forward_hooks or module._forward_pre_hooks or _has_replaced_method(module):
            unknown[path] = "changed by a hook or a replaced method"
    return unknown


def _has_replaced_method(module: nn.Module) -> bool:
    return any(callable(value) and callable(getattr(type(module), name, None)) for name, value in vars(module).items())
