"""The base of all position schemes, and the settings that choose one by name."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

import torch
from jaxtyping import Float, Int
from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator, model_validator
from torch import Tensor, nn
from torch.compiler import is_compiling

from rulebound.errors import RuleboundError
from rulebound.plugins import Registry
from rulebound.settings import Settings
from rulebound.structure.coordinates import PADDING, Coordinates
from rulebound.structure.hints import Hints


class PositionSettings(Settings):
    """A recipe's table `positions`. A scheme adds keys of its own in a subclass, which is its `settings_type`."""

    scheme: str = "none"
    size: int = Field(default=202, ge=1, le=1_000_000)
    hints: int = Field(default=1, ge=1, le=1_000_000)
    grow: bool = False
    shared: bool = False
    scale: float = Field(default=1.0, ge=0)
    random_start: bool | None = None
    start_margin: int = Field(default=0, ge=0, le=1_000_000)
    cyclic: bool = False
    decoys: int = Field(default=0, ge=0, le=4096)

    @property
    def kind(self) -> type["PositionScheme"]:
        return SCHEMES[self.scheme]

    @property
    def starts_at_random(self) -> bool:
        return self.kind.random_start if self.random_start is None else self.random_start

    @field_validator("scheme")
    @classmethod
    def _check_name(cls, name: str) -> str:
        SCHEMES.find(name)
        return name

    @model_validator(mode="after")
    def _check(self) -> "PositionSettings":
        if self.kind.has_table and self.cyclic and not self.starts_at_random:
            raise ValueError("cyclic IDs need random_start")
        return self


class PositionScheme(nn.Module):
    """Tells a model where its tokens stand.

    A scheme gives each token integer IDs (`number`), may vary them in training (`draw`), and turns them into any of
    three signals: an `embedding`, a `rotation` and a `score_bias`. Override those that you need, make parameters in
    `setup`, and name the class with `register`. The model calls `forward`, `angles` and `bias`, which call yours.

    Calling this base class itself makes the scheme that the settings name.
    """

    settings_type: ClassVar[type[PositionSettings]] = PositionSettings
    """The keys of a recipe's table `positions`."""

    stepwise: ClassVar[bool] = False
    """The promise that fast paths need: no ID depends on a later token of the answer, and each signal is a function of
    one token's IDs, or one pair's, alone. A subclass does not inherit it."""

    has_table: ClassVar[bool] = False
    """Whether IDs end at `positions.size`. Longer inputs are then refused, and `positions.grow` makes room."""

    reads_levels: ClassVar[bool] = False
    """Whether the IDs are the layout's levels, and not places in the sequence."""

    random_start: ClassVar[bool] = False
    """The default of `positions.random_start`."""

    hinted: ClassVar[bool] = False
    """Whether the task writes index hints."""

    format: ClassVar[tuple[tuple[str, str], ...]] = ()
    """The `data` settings that the scheme was published with. They apply where a recipe leaves them unset."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.stepwise = vars(cls).get("stepwise", False)

    def __new__(cls, settings: PositionSettings | None = None, *_: Any, **__: Any) -> "PositionScheme":
        return super().__new__(settings.kind if cls is PositionScheme and settings is not None else cls)

    def __init__(
        self, settings: PositionSettings, levels: int, width: int, *, heads: int = 1, layers: int = 1, tokens: int = 0
    ) -> None:
        """`levels` counts the layout's position IDs, and `tokens` the task's vocabulary. The rest are the model's."""
        super().__init__()
        if type(settings) is PositionSettings:  # the scheme's own keys then have their defaults
            settings = self.settings_type.model_validate(settings.model_dump(exclude_unset=True))
        self.settings = settings
        self.levels, self.width, self.heads, self.layers = levels, width, heads, layers
        self.hints = Hints(tokens, settings.hints) if self.hinted else None
        signals = ("embedding", "rotation", "score_bias")
        self._gives = {name: getattr(type(self), name) is not getattr(PositionScheme, name) for name in signals}
        self.setup()

    def setup(self) -> None:
        """Make parameters and modules, from `self.settings`, `levels`, `width`, `heads` and `layers`."""

    def number(self, coordinates: Coordinates) -> Int[Tensor, "batch length levels"]:
        """Each token's IDs. By default there is one: its place in the row, from 0, after any padding."""
        if self.reads_levels:
            return coordinates.levels[..., : coordinates.id_levels]
        leading = ((coordinates.segments != PADDING).cumsum(1) == 0).sum(1, keepdim=True)
        # Counting on through the padding at the end lets rows of different lengths share one bias.
        return (coordinates.positions() - leading).clamp(min=0)[..., None]

    def draw(
        self, ids: Int[Tensor, "batch length levels"], generator: torch.Generator
    ) -> Int[Tensor, "batch length levels"]:
        """The IDs to train a batch with. All randomness must come from `generator`, so that a run resumes exactly."""
        return ids

    def embedding(self, ids: Int[Tensor, "batch length levels"]) -> Float[Tensor, "#batch length width"]:
        """What to add to the tokens' embeddings."""
        raise NotImplementedError

    def rotation(self, ids: Int[Tensor, "batch length levels"], head_width: int) -> Float[Tensor, "batch length pairs"]:
        """The angles by which up to `head_width // 2` pairs of each query's and key's dimensions are turned."""
        raise NotImplementedError

    def score_bias(
        self, queries: Int[Tensor, "#batch queries 1"], keys: Int[Tensor, "#batch #queries keys"], layer: int
    ) -> Float[Tensor, "#batch #heads queries keys"]:
        """What to add to a layer's attention scores, given the first ID of each query and key."""
        raise NotImplementedError

    def ids(self, coordinates: Coordinates) -> Int[Tensor, "batch length levels"]:
        """The IDs that the tokens read: those drawn for training, or else their own. Refuses any beyond a table."""
        if coordinates.position_ids is not None:
            return coordinates.position_ids
        ids = self.number(coordinates)
        if not self.has_table or is_compiling():
            return ids
        lowest, highest = (int(bound) for bound in ids.aminmax())
        if lowest < 0 or highest > self.settings.size:
            raise RuleboundError(
                f"this length needs position ID {lowest if lowest < 0 else highest:,}, but the model's table ends at "
                f"{self.settings.size:,}. Use shorter inputs, or train with a larger positions.size."
            )
        return ids

    def augment(self, coordinates: Coordinates, generator: torch.Generator) -> Coordinates:
        """A training batch with the IDs that `draw` gives it. Override this for a draw that needs more than the IDs."""
        if type(self).draw is PositionScheme.draw:
            return coordinates
        return replace(coordinates, position_ids=self.draw(self.ids(coordinates), generator))

    def forward(
        self, hidden: Float[Tensor, "batch length width"], coordinates: Coordinates
    ) -> Float[Tensor, "batch length width"]:
        if not self._gives["embedding"]:
            return hidden
        return hidden + self.embedding(self.ids(coordinates)).to(hidden.dtype)

    def angles(self, coordinates: Coordinates, head_width: int) -> Float[Tensor, "batch length pairs"] | None:
        return self.rotation(self.ids(coordinates), head_width) if self._gives["rotation"] else None

    def bias(
        self, coordinates: Coordinates, first: int, keys: Int[Tensor, "batch queries slots"] | None, layer: int
    ) -> Float[Tensor, "#batch #heads queries slots"] | None:
        """What is added to the scores of the queries from position `first` on, for all keys or for those in `keys`."""
        if not self._gives["score_bias"]:
            return None
        ids = self.ids(coordinates)[..., 0]
        if not self.stepwise:
            whole = self.score_bias(ids[:, :, None], ids[:, None], layer)[:, :, first:]
            return whole if keys is None else whole.take_along_dim(keys[:, None], 3)
        if keys is not None:
            ids = ids.expand(len(keys), -1)  # one row of IDs may stand for all
            return self.score_bias(ids[:, first:, None], ids.gather(1, keys.flatten(1)).view_as(keys), layer)
        return self.score_bias(ids[:, first:, None], ids[:, None], layer)


SCHEMES = Registry("position scheme", PositionScheme)


def scheme_keys() -> set[str]:
    """The keys of the table `positions` that any registered scheme has."""
    return {key for kind in SCHEMES.values() for key in kind.settings_type.model_fields}


def _as_its_scheme_reads_it(content: Any) -> Any:
    """Other schemes' keys are left out, as `size` means nothing to RoPE, so that one sweep can hold several schemes."""
    if not isinstance(content, dict):
        return content
    chosen = PositionSettings.model_validate({"scheme": content.get("scheme", "none")}).kind.settings_type
    foreign = scheme_keys() - set(chosen.model_fields)
    return chosen.model_validate({key: value for key, value in content.items() if key not in foreign})


ChosenSettings = Annotated[SerializeAsAny[PositionSettings], BeforeValidator(_as_its_scheme_reads_it)]
"""The type of the table `positions` in a recipe: the `settings_type` of the scheme that it names."""
