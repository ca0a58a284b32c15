"""Generalisation on the unseen (Abbe et al. 2023): a Boolean function with a region of its inputs withheld."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from random import Random
from typing import Any, ClassVar, Literal, Self

import pydantic
import torch
from torch import Tensor, nn

from rulebound.errors import InputError, RuleboundError, RuleboundWarning, quote
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import TokenEmbedder, Transformer
from rulebound.settings import Settings
from rulebound.structure import masks
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.example import Example
from rulebound.structure.layouts.fixed import FixedLayout
from rulebound.tasks.boolean.polynomials import characters, parse_polynomial, parse_region, values
from rulebound.tasks.boolean.spectrum import analyse_spectrum
from rulebound.tasks.task import TRAINING_SPLIT, Batch, Split, Task, for_each

MAX_CONSTRAINED = 12  # variables in the unseen region, all of whose assignments are listed
_MAX_DEGREE = 8  # a monomial takes a head for each factor, and a decoy for each pair of them
_ROWS_PER_BATCH = 1024  # bounds memory when the whole cube is evaluated
_REGISTER = 2  # the token of a register or a sink, after those of 1 and -1


class GotuSettings(Settings):
    variables: int = pydantic.Field(default=15, ge=1, le=64)
    target: str = "x0*x1"
    unseen: str = "x0 = x1 = -1"
    interactions: tuple[str, ...] = ()
    mask: Literal["slot", "partner", "pairs"] = "slot"
    decoys: bool = True

    @property
    def groups(self) -> list[list[masks.Monomial]]:
        """The interacting variables. Unless they are listed, each monomial of the target is a group of its own."""
        listed = [list(parse_polynomial(group)) for group in self.interactions]
        groups = listed or [[monomial] for monomial in parse_polynomial(self.target)]
        return [kept for group in groups if (kept := [monomial for monomial in group if monomial])]

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        region = parse_region(self.unseen)
        monomials = [*parse_polynomial(self.target), *(monomial for group in self.groups for monomial in group)]
        sized = self.groups and parse_polynomial(self.target) and len(monomials) <= 512
        if not sized or max(map(len, monomials)) > _MAX_DEGREE:
            raise ValueError(f"the target and the interactions need 1 to 256 monomials of degree 1 to {_MAX_DEGREE}")
        if (highest := max(index for some in (*monomials, region.variables) for index in some)) >= self.variables:
            raise ValueError(f"x{highest} needs data.variables to be at least {highest + 1}; they count from x0")
        if len(region.variables) > MAX_CONSTRAINED:
            raise ValueError(f"the unseen region may constrain {MAX_CONSTRAINED} variables at most")
        if len(region.holds(region.corners(self.variables)).unique()) < 2:
            raise ValueError(f"the unseen region {quote(self.unseen)} holds everywhere or nowhere; bits are 1 or -1")
        return self


class Gotu(Task):
    """Your own polynomial on bits of -1 and 1, with an unseen region: values with spaces between them give a number."""

    family = "gotu"
    settings_type: ClassVar[type[Settings]] = GotuSettings
    settings: GotuSettings
    layout: FixedLayout

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        self.target = parse_polynomial(self.settings.target)
        self.region = parse_region(self.settings.unseen)
        self.monomials = [monomial for group in self.settings.groups for monomial in group]
        with warnings.catch_warnings(action="ignore", category=RuleboundWarning):  # `check` gives them, before training
            self._mask = self._build_mask()
        bits, others = ("bits", self.settings.variables), self._mask.shape[-1] - self.settings.variables
        # The output is summed over the last part.
        parts = (("sink", others), bits) if self.settings.mask == "partner" else (bits, ("registers", others))
        self.layout = FixedLayout(parts=parts)

    def _build_mask(self) -> Tensor:
        settings = self.settings
        if settings.mask == "slot":
            return masks.slot_mask(settings.groups, settings.variables, decoys=settings.decoys)
        build = masks.partner_mask if settings.mask == "partner" else masks.pair_mask
        return build(self.monomials, settings.variables)

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return ("1", "-1", "register")

    def mask(self, settings: ModelSettings) -> Tensor:
        if self.settings.mask == "pairs":
            return self._mask[:, :1].expand(settings.layers, settings.heads, -1, -1)
        later = torch.eye(self._mask.shape[-1], dtype=torch.bool).expand(settings.layers - 1, *self._mask.shape[1:])
        return torch.cat([self._mask, later])

    def derived(self) -> dict[str, Any]:
        return {} if self.settings.mask == "pairs" else {"model.heads": self._mask.shape[1]}

    def check(self, settings: ModelSettings) -> None:
        self._build_mask()
        points = self.points(Random(0), 4096, unseen=False)
        columns = [torch.ones(len(points)), *(characters(points, group).sum(1) for group in self.settings.groups)]
        features, truth = torch.stack(columns, 1).double(), values(points, self.target)[:, None]
        misfit = features @ torch.linalg.lstsq(features, truth, driver="gelsd").solution - truth
        if self.settings.mask == "slot" and misfit.norm() > 1e-6 * truth.norm():
            warnings.warn(
                "data.interactions cannot express the target on the seen domain, so the model may not fit. List every "
                "monomial, and put several in one entry only if their coefficients are equal, sign included.",
                RuleboundWarning,
                stacklevel=1,
            )
        if torch.linalg.matrix_rank(features) < len(columns):
            warnings.warn(
                "The listed monomials and the constant are linearly dependent on the seen domain, so the training "
                "data cannot decide their coefficients. Even a perfect fit may be wrong on the unseen region.",
                RuleboundWarning,
                stacklevel=1,
            )

    @cached_property
    def _corners(self) -> dict[bool, Tensor]:
        corners = self.region.corners(self.settings.variables)
        return {
            unseen: corners[self.region.holds(corners) == unseen][:, self.region.variables] for unseen in (False, True)
        }

    def points(self, random: Random, count: int, unseen: bool) -> Tensor:
        generator = torch.Generator().manual_seed(random.getrandbits(63))
        points = 1 - 2 * torch.randint(2, (count, self.settings.variables), generator=generator)
        corners = self._corners[unseen]
        points[:, self.region.variables] = corners[torch.randint(len(corners), (count,), generator=generator)]
        return points

    def _examples(self, unseen: bool, random: Random, count: int) -> list[Example]:
        points = self.points(random, count, unseen)
        pairs = zip(points.tolist(), values(points, self.target).tolist(), strict=True)
        return [Example(" ".join(map(str, point)), f"{value:.12g}") for point, value in pairs]

    def sample(self, random: Random, count: int) -> list[Example]:
        return self._examples(False, random, count)

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        seen = [Split(name, self.sample) for name in (TRAINING_SPLIT, "seen")]
        return [*seen, Split("unseen", partial(self._examples, True))]

    def _read(self, inputs: Sequence[str]) -> Tensor:
        rows = [text.replace(",", " ").replace("\u2212", "-").split() for text in inputs]
        for index, row in enumerate(rows):
            if len(row) != self.settings.variables or not set(row) <= {"1", "+1", "-1"}:
                raise InputError(index, f"{quote(inputs[index])} is not {self.settings.variables} values of 1 or -1.")
        return torch.tensor([list(map(int, row)) for row in rows], dtype=torch.long).view(-1, self.settings.variables)

    def _locate(self, points: Tensor) -> Coordinates:
        sizes = dict(self.layout.parts)
        self.layout.require("bits", points.shape[1], "data.variables")
        padding = (sizes.get("sink", 0), sizes.get("registers", 0))
        return self.layout.locate(nn.functional.pad((points < 0).long(), padding, value=_REGISTER))

    def locate(self, examples: Sequence[Example]) -> Coordinates:
        return self._locate(self._read([example.input for example in examples]))

    def batch(self, examples: Sequence[Example]) -> Batch:
        return Batch(self.locate(examples), _numbers(examples).float())

    def draw_batch(self, random: Random, count: int) -> Batch:
        points = self.points(random, count, unseen=False)
        return Batch(self._locate(points), values(points, self.target).float())

    def make_ends(self, settings: ModelSettings) -> tuple[nn.Module, nn.Module]:
        embedder, readout = TokenEmbedder(len(self.vocabulary), settings.width), nn.Linear(settings.width, 1)
        if self.settings.mask == "partner":
            embedder.tokens.weight.data[1] = -embedder.tokens.weight.data[0]
        for parameter in readout.parameters():
            parameter.data *= settings.readout_scale
        return embedder, readout

    def _output(self, model: Transformer, coordinates: Coordinates) -> Tensor:
        return model(coordinates, last=self.layout.parts[-1][1]).sum((1, 2))

    def loss(self, model: Transformer, batch: Batch) -> Tensor:
        return nn.functional.mse_loss(self._output(model, batch.coordinates), batch.targets)

    @torch.no_grad()
    def outputs(self, model: Transformer, points: Tensor) -> Tensor:
        return torch.cat([self._output(model, self._locate(some)) for some in points.split(_ROWS_PER_BATCH)]).double()

    def analyse_model(self, model: Transformer) -> dict[str, Any]:
        outputs, settings = partial(self.outputs, model), self.settings
        return analyse_spectrum(outputs, self.points, self.target, self.region, settings.variables, settings.groups)

    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        outputs = self.outputs(model, self._read(inputs)).tolist() if inputs else []
        return [f"{round(value, 4) + 0:g}" for value in outputs]

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        errors = self.outputs(model, self._read([example.input for example in examples])) - _numbers(examples)
        return {"mse": float(errors.square().mean())}


def _numbers(examples: Sequence[Example]) -> Tensor:
    def number(example: Example) -> float:
        with suppress(ValueError):
            if set(terms := parse_polynomial(example.output)) <= {()}:
                return terms.get((), 0.0)
        raise RuleboundError(f"the output {quote(example.output)} is not a number.")

    return torch.tensor(for_each(number, examples), dtype=torch.float64)


_RING = " + ".join(f"x{index}*x{(index + 1) % 15}*x{(index + 2) % 15}" for index in range(15))


class F1Settings(GotuSettings):
    target: str = "x0*x1 - 1.25*x1*x2 + 1.5*x2*x0"
    unseen: str = "x0*x1*x2 = -1"


class F3Settings(GotuSettings):
    target: str = _RING
    unseen: str = "x0 = x1 = x2 = -1"
    interactions: tuple[str, ...] = (_RING,)


class F4Settings(GotuSettings):
    target: str = "0.5*x0 + 0.5*x1 + 0.5*x2 - 0.5*x0*x1*x2"


class F1(Gotu):
    """x0*x1 - 1.25*x1*x2 + 1.5*x2*x0 on 15 bits, never shown where x0*x1*x2 = -1."""

    settings_type = F1Settings


class F2(Gotu):
    """x0*x1 on 15 bits, never shown where both are -1."""


class F3(Gotu):
    """The sum of all products of three neighbours on a ring of 15 bits, never shown where x0 = x1 = x2 = -1."""

    settings_type = F3Settings


class F4(Gotu):
    """The majority of x0, x1 and x2 among 15 bits, never shown where x0 = x1 = -1."""

    settings_type = F4Settings


GOTU_TASKS: dict[str, type[Gotu]] = {"gotu": Gotu, "gotu-f1": F1, "gotu-f2": F2, "gotu-f3": F3, "gotu-f4": F4}
