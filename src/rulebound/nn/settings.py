"""The settings of the transformer."""

from typing import Literal

from pydantic import Field
from torch import nn

from rulebound.nn.kernels import RMSNorm
from rulebound.settings import Settings


class ModelSettings(Settings):
    """The architecture. `attention` and `readout` are names of registered classes.

    In training, `dropout` is applied to the embeddings and to what each attention and feed-forward layer adds.
    """

    width: int = Field(default=32, ge=1, le=16384)
    layers: int = Field(default=1, ge=1, le=256)
    heads: int = Field(default=2, ge=1, le=256)
    head_width: int = Field(default=16, ge=1, le=4096)
    feed_forward: int = Field(default=64, ge=0, le=65536)
    feed_forward_layers: int = Field(default=1, ge=1, le=64)
    activation: Literal["geglu", "gelu", "relu"] = "geglu"
    norm: Literal["rms", "layer", "none"] = "rms"
    norm_after_attention: bool = True
    final_norm: bool = True
    null_key: bool = False
    identity: bool = False
    causal: bool = True
    embed_segments: bool = False
    blind_queries: bool = False
    sharpness: float = Field(default=1.0, ge=0)
    query_key_scale: float = Field(default=1.0, ge=0)
    start: Literal["random", "orthogonal", "mimetic", "impulse", "gap-matched", "constructed"] = "random"
    value_scale: float = Field(default=1.0, ge=0)
    readout: str = "token"
    tied: bool = True
    readout_scale: float = Field(default=0.3, ge=0)
    attention: str = "softmax"
    dropout: float = Field(default=0.0, ge=0, lt=1)

    def make_norm(self) -> nn.Module:
        if self.norm == "none":
            return nn.Identity()
        return (RMSNorm if self.norm == "rms" else nn.LayerNorm)(self.width, eps=1e-6)
