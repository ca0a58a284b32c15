"""The parts of a model that fast decoding and the certificate know.

Both run a model piece by piece, on a few tokens at a time. That equals the forward pass only if tokens meet nowhere but
in attention and the copy head, which is known of the classes here and of no others, their subclasses included.
"""

from torch import nn

from rulebound.nn.attention import Attention
from rulebound.nn.cursor_prior import CursorPrior
from rulebound.nn.cursors import Cursors
from rulebound.nn.kernels import RMSNorm
from rulebound.nn.positions.schemes import PositionScheme
from rulebound.nn.prior import MaskPrior, Prior
from rulebound.nn.readouts import CopyHead, TiedReadout
from rulebound.nn.transformer import Block, FeedForward, TokenEmbedder, Transformer

_OWN = (Transformer, TokenEmbedder, PositionScheme, Prior, MaskPrior, Block, Attention, FeedForward, RMSNorm)
_CURSORS = (CursorPrior, Cursors)
_READOUTS = (TiedReadout, CopyHead)
_TORCH = (nn.Embedding, nn.Linear, nn.LayerNorm, nn.Identity, nn.ModuleList)


def unknown_parts(model: nn.Module) -> dict[str, str]:
    """Each module whose behaviour is not known: its path in the model, and a phrase that says what it is."""
    unknown = {}
    for path, module in model.named_modules():
        kind = type(module)
        if path.startswith("positions."):  # a position scheme builds its own modules
            continue
        if isinstance(module, PositionScheme) and module.stepwise:
            kind = PositionScheme
        if kind not in (*_OWN, *_CURSORS, *_READOUTS, *_TORCH):
            unknown[path] = f"of the class {kind.__name__}"
        elif module._forward_hooks or module._forward_pre_hooks or _has_replaced_method(module):
            unknown[path] = "changed by a hook or a replaced method"
    return unknown


def has_foreign_part(model: Transformer) -> bool:
    """Whether any module is unknown, or the position scheme is not a bundled one."""
    scheme = model.positions
    return bool(unknown_parts(model)) or (scheme is not None and not type(scheme).__module__.startswith("rulebound."))


def runs_in_steps(model: nn.Module) -> bool:
    """Whether it is known that a new token leaves all that was computed for earlier ones as it was."""
    if any(isinstance(module, Cursors) for module in model.modules()):
        return False  # they have a decoder of their own
    relations = [relation for module in model.modules() if isinstance(module, Prior) for relation in module.relations]
    return all(relation.reads is not None for relation in relations) and not unknown_parts(model)


def _has_replaced_method(module: nn.Module) -> bool:
    return any(callable(value) and callable(getattr(type(module), name, None)) for name, value in vars(module).items())
