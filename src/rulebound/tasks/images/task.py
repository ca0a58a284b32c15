"""Classifying images with a vision transformer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any, Literal, Self

import numpy as np
import pydantic
import torch
from torch import Tensor, nn

from rulebound.errors import InputError, RuleboundError, quote
from rulebound.nn.attention import linear
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import Transformer
from rulebound.settings import Settings, suggest
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.example import Example
from rulebound.structure.layouts.fixed import FixedLayout
from rulebound.structure.masks import neighbour_mask
from rulebound.tasks.images.data_sets import Labelled, Picture, check_file, pixels, read_image_set
from rulebound.tasks.task import TRAINING_SPLIT, VALIDATION_SPLIT, Batch, Split, Task, blaming

_ROWS_PER_BATCH = 128  # bounds memory in prediction
_SPLITS = (TRAINING_SPLIT, VALIDATION_SPLIT, "test")


class ImageSettings(Settings):
    path: str = ""
    size: int = pydantic.Field(default=28, ge=2, le=1024)
    channels: Literal[1, 3] = 1
    patch: int = pydantic.Field(default=7, ge=1)
    train_images: int = pydantic.Field(default=0, ge=0)
    classes: tuple[str, ...] = ()
    mask: Literal["neighbours", "widening"] = "neighbours"

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.size % self.patch or not 2 <= self.size // self.patch <= 32:
            raise ValueError(f"the size {self.size} must be 2 to 32 times the patch, {self.patch}")
        return self


class PatchEmbedder(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(features, width)

    def forward(self, coordinates: Coordinates) -> Tensor:
        features, expected = coordinates.features, self.projection.in_features
        if features is not None and features.shape[-1] != expected:
            raise RuleboundError(
                f"data.patch and data.channels cannot change after training: the model reads {expected} values a "
                f"patch, not {features.shape[-1]}."
            )
        return self.projection(features)


class Images(Task):
    """Classify images: a file's path gives a class. The default is a small set of drawn shapes."""

    settings_type = ImageSettings
    settings: ImageSettings
    layout: FixedLayout

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        self._side = self.settings.size // self.settings.patch
        self.layout = FixedLayout(parts=(("patches", self._side**2),))

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return ("patch",)

    def derived(self) -> dict[str, Any]:
        """A run keeps its classes, so that it can predict without the data."""
        return {"data.classes": sorted({label for _, label in read_image_set(self.settings.path).train})}

    @cached_property
    def _sets(self) -> dict[str, Labelled]:
        """A tenth of the training images is for validation, and another for the test unless the set has its own."""
        found = read_image_set(self.settings.path)
        train, test = (Random("images").sample(part, len(part)) for part in found)
        tenth = len(train) // 10
        if not tenth:
            raise RuleboundError(f"{self.settings.path}: {len(train)} images are too few; 10 are needed.")
        training = train[tenth * (1 if test else 2) :][: self.settings.train_images or None]
        return dict(zip(_SPLITS, (training, train[:tenth], test or train[tenth : 2 * tenth]), strict=True))

    def _examples(self, split: str, numbers: Sequence[int]) -> list[Example]:
        return [Example(f"#{split}/{number}", self._sets[split][number][1]) for number in numbers]

    def sample(self, random: Random, count: int) -> list[Example]:
        return self._examples(TRAINING_SPLIT, random.choices(range(len(self._sets[TRAINING_SPLIT])), k=count))

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        def first(split: str, random: Random, count: int) -> list[Example]:
            return self._examples(split, range(len(self._sets[split]))[:count])

        return [Split(split, partial(first, split)) for split in _SPLITS]

    def mask(self, settings: ModelSettings) -> Tensor:
        radii = [2**layer for layer in range(settings.layers)] if self.settings.mask == "widening" else None
        return neighbour_mask(self._side, self._side, settings.heads, radii=radii).expand(settings.layers, -1, -1, -1)

    def _picture(self, text: str) -> Picture:
        """A file, or an image of the run's own data, such as `#test/7`."""
        split, _, number = text.removeprefix("#").partition("/")
        if text.startswith("#") and split in _SPLITS and number.isdecimal() and int(number) < len(self._sets[split]):
            return self._sets[split][int(number)][0]
        return Path(text)

    def _locate(self, inputs: Sequence[str], offset: int = 0) -> Coordinates:
        settings, images = self.settings, []
        self.layout.require("patches", self._side**2, "data.size and data.patch")
        for index, text in enumerate(inputs, offset):
            with blaming(index):
                images.append(pixels(self._picture(text), settings.size, settings.channels))
        grid = torch.from_numpy(np.stack(images)).view(len(images), self._side, settings.patch, self._side, -1)
        features = grid.transpose(2, 3).reshape(len(images), self._side**2, -1) / 64 - 2
        return replace(self.layout.locate(torch.zeros(features.shape[:2], dtype=torch.long)), features=features)

    def locate(self, examples: Sequence[Example]) -> Coordinates:
        return self._locate([example.input for example in examples])

    def _labels(self, examples: Sequence[Example]) -> list[int]:
        classes = self.settings.classes
        for index, (_, output) in enumerate(examples):
            if output not in classes:
                raise InputError(index, f"there is no class {quote(output)}.{suggest(output, classes)}")
        return [classes.index(output) for _, output in examples]

    def batch(self, examples: Sequence[Example]) -> Batch:
        return Batch(self.locate(examples), torch.tensor(self._labels(examples)))

    def check(self, settings: ModelSettings) -> None:
        if len(self.settings.classes) < 2:
            raise RuleboundError(f"{self.settings.path}: at least two classes are needed, each in a folder of its own.")
        # A bad image should stop a run now, and not when it is drawn, which may be after all of training.
        classes = set(self.settings.classes)
        for picture, label in chain.from_iterable(self._sets.values()):
            if label not in classes:
                raise RuleboundError(
                    f"{self.settings.path}: the class {quote(label)} has test images but no training images."
                    f"{suggest(label, self.settings.classes)}"
                )
            if isinstance(picture, Path):
                check_file(picture)

    def make_ends(self, settings: ModelSettings) -> tuple[nn.Module, nn.Module]:
        embedder = PatchEmbedder(self.settings.patch**2 * self.settings.channels, settings.width)
        return embedder, linear(settings.width, len(self.settings.classes), settings.readout_scale)

    def loss(self, model: Transformer, batch: Batch) -> Tensor:
        return nn.functional.cross_entropy(model(batch.coordinates).mean(1), batch.targets)

    @torch.no_grad()
    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        chosen = []
        for start in range(0, len(inputs), _ROWS_PER_BATCH):
            chosen += model(self._locate(inputs[start : start + _ROWS_PER_BATCH], start)).mean(1).argmax(1).tolist()
        return [self.settings.classes[index] for index in chosen]

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        self._labels(examples)
        answers = self.predict(model, [example.input for example in examples])
        return {"accuracy": self.exact_match(answers, examples)["exact_match"]}
