"""An LSTM in the attention's place: the control of Delétang et al. (arXiv 2207.02098)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from rulebound.nn.attention import Attention


class Lstm(Attention):
    refuses: ClassVar[Mapping[str, str]] = {
        "both directions": "it reads from left to right",
        **dict.fromkeys(("prior", "score bias", "rotation", "null key", "identity"), "it has no keys and no scores"),
    }

    def setup(self) -> None:
        self.lstm = nn.LSTM(self.width, self.heads * self.head_width, batch_first=True)

    def attend(self, inputs: Tensor, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        # The last query sees every token but the padding. That is moved to the end, where it changes nothing.
        is_padding = bias[:, 0, -1].isneginf().expand(inputs.shape[:2])
        order = is_padding.int().argsort(stable=True)[..., None]
        states = self.lstm(inputs.take_along_dim(order, 1))[0].take_along_dim(order.argsort(1), 1)
        return states.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def weights(self, hidden: Tensor, *arguments: Any, **named: Any) -> Tensor:
        return hidden.new_zeros(len(hidden), self.heads, hidden.shape[1], hidden.shape[1])
