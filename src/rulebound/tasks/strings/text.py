"""Language modelling on the bytes of any text."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from random import Random
from typing import Literal

import pydantic
import torch
from torch import Tensor, nn

from rulebound.decoding.greedy import write_reencoding
from rulebound.errors import RuleboundError
from rulebound.files import decode_text, read_bytes
from rulebound.nn.readouts import Outputs, make_readout
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import TokenEmbedder, Transformer
from rulebound.settings import Settings
from rulebound.structure.coordinates import NO_TARGET, Coordinates
from rulebound.structure.example import Example
from rulebound.structure.layouts.fixed import FixedLayout
from rulebound.structure.masks import window_mask
from rulebound.tasks.bases.generative import GenerativeTask, Written
from rulebound.tasks.task import TRAINING_SPLIT, VALIDATION_SPLIT, Batch, RowRead, Split, for_each

MAX_BYTES = 256 * 2**20  # the text is held in memory whole
_BLOCKS = 200  # enough that each split has pieces from all over the text
_ROWS_PER_BATCH = 64  # bounds memory in scoring
_HOW = "Give data.path a text file or a folder of them. Debian's package fortunes fills /usr/share/games/fortunes."


class TextSettings(Settings):
    path: str = ""
    context: int = pydantic.Field(default=32, ge=2, le=2048)
    train_bytes: int = pydantic.Field(default=0, ge=0)
    continuation: int = pydantic.Field(default=60, ge=1, le=100_000)
    mask: Literal["offsets", "widening"] = "offsets"


class Text(GenerativeTask):
    """Predict the next byte of a text: a prefix gives its continuation."""

    settings_type = TextSettings
    settings: TextSettings
    layout: FixedLayout
    dense_decoding = "never"

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        self.layout = FixedLayout(parts=(("text", self.settings.context),))

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return tuple(chr(byte) if 32 <= byte < 127 else f"<{byte:02x}>" for byte in range(256))

    @cached_property
    def _blocks(self) -> dict[str, list[bytes]]:
        """The text in shuffled blocks. A tenth of them is for validation and a tenth for the test."""
        text, window = _read(self.settings.path), self.settings.context + 1
        size = max(len(text) // _BLOCKS, 2 * window)
        if self.settings.train_bytes:
            size = max(min(size, self.settings.train_bytes // _BLOCKS), 8 * window)
        blocks = [text[start : start + size] for start in range(0, len(text) - size + 1, size)]
        if len(blocks) < 10:
            raise RuleboundError(f"{self.settings.path}: {len(text):,} bytes are too few; {10 * size:,} are needed.")
        Random("blocks").shuffle(blocks)
        tenth = len(blocks) // 10
        training = blocks[2 * tenth :][: math.ceil(self.settings.train_bytes / size) or None]
        return {TRAINING_SPLIT: training, VALIDATION_SPLIT: blocks[:tenth], "test": blocks[tenth : 2 * tenth]}

    def _windows(self, split: str, random: Random, count: int) -> list[Example]:
        examples = []
        for block in random.choices(self._blocks[split], k=count):
            start = random.randrange(len(block) - self.settings.context)
            parts = block[start : start + 1], block[start + 1 : start + 1 + self.settings.context]
            examples.append(Example(*(part.decode(errors="surrogateescape") for part in parts)))
        return examples

    def sample(self, random: Random, count: int) -> list[Example]:
        return self._windows(TRAINING_SPLIT, random, count)

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        return [Split(name, partial(self._windows, name)) for name in (TRAINING_SPLIT, VALIDATION_SPLIT, "test")]

    def check(self, settings: ModelSettings) -> None:
        super().check(settings)
        self.sample(Random(0), 1)  # reads the text

    def mask(self, settings: ModelSettings) -> Tensor:
        length = self.settings.context
        if self.settings.mask == "offsets":
            windows = [[(1, 1), (2, 2), (0, 7), (0, length)]] * settings.layers
        else:
            later = [(1, 2), (1, 8), (1, 16), (0, length)]
            windows = [[(1, 1), (2, 2), (3, 3), (1, 4)], *[later] * (settings.layers - 1)]
        return window_mask(length, [[heads[head % len(heads)] for head in range(settings.heads)] for heads in windows])

    def locate(self, examples: Sequence[Example]) -> Coordinates:
        return self.batch(examples).coordinates

    def batch(self, examples: Sequence[Example]) -> Batch:
        """A row for each stretch of an output that fits the context. Padding follows the text, so no target sees it."""
        context, rows, targets = self.settings.context, [], []
        for example in examples:
            known, text = len(_bytes(example.input)), _bytes(example.input) + _bytes(example.output)
            for first in range(max(1, known), len(text), context):
                window = text[: first + context][-context - 1 :]
                scored = min(context, len(text) - first)
                spare = context + 1 - len(window)
                rows.append([*window[:-1], *[0] * spare])
                targets.append([*[NO_TARGET] * (len(window) - 1 - scored), *window[-scored:], *[NO_TARGET] * spare])
        return Batch(self.layout.locate(torch.tensor(rows)), torch.tensor(targets))

    def make_ends(self, settings: ModelSettings, hints: int = 0) -> tuple[nn.Module, nn.Module]:
        return TokenEmbedder(256, settings.width), make_readout(settings, Outputs(256))

    def encode(self, text: str) -> tuple[list[int], None]:
        if not text:
            raise RuleboundError("the prefix is empty.")
        return list(_bytes(text)[-self.settings.context :]), None

    def room(self, shape: None) -> int:
        return self.settings.continuation

    def target(self, example: Example, shape: None) -> list[int]:
        return list(_bytes(example.output))

    def read(self, written: list[int], shape: None) -> str:
        """Line breaks are written as \\n."""
        return bytes(written).decode(errors="replace").replace("\n", "\\n")

    def write(self, model: Transformer, inputs: Sequence[str]) -> Iterator[Written]:
        """The context slides along the text, so every byte moves to another position at each step."""

        def choose(rows: dict[int, list[int]]) -> dict[int, int]:
            windows = {number: torch.tensor([row[-self.settings.context :]]) for number, row in rows.items()}
            return {number: int(model(self.layout.locate(one), last=1).argmax()) for number, one in windows.items()}

        prompts = [prompt for prompt, _ in for_each(self.encode, inputs)]
        written = write_reencoding(model, choose, prompts, [self.room(None)] * len(prompts), [range(len(prompts))])
        return ((index, tokens, None) for index, tokens in enumerate(written))

    @torch.no_grad()
    def row_read(self, model: Transformer, text: str, answer: str | None) -> RowRead:
        written = self._answer_tokens(model, text, None, answer)
        window = [*self.encode(text)[0], *written[:-1]][-self.settings.context :]
        return RowRead(self._locate_rows([window], [None]), self.read(written, None))

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        total = count = 0.0
        for start in range(0, len(examples), _ROWS_PER_BATCH):
            batch = self.batch(examples[start : start + _ROWS_PER_BATCH])
            scored = int((batch.targets != NO_TARGET).sum())
            total, count = total + scored * float(self.loss(model, batch)), count + scored
        return {"bits_per_byte": total / count / math.log(2)}


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _read(name: str) -> bytes:
    """A file, the files of a folder, or by default the help topics that come with Python."""
    if not name:
        from pydoc_data.topics import topics

        return "".join(topics.values()).encode()
    path = Path(name).expanduser()
    paths = [path]
    if path.is_dir():
        files = (one for one in sorted(path.iterdir()) if one.is_file() and not one.is_symlink())
        paths = [one for one in files if one.suffix != ".dat" and not one.name.startswith(".")]
    if not paths or not path.exists():
        raise RuleboundError(f"{name}: there is no text here. {_HOW}")
    if sum(one.stat().st_size for one in paths) > MAX_BYTES:
        raise RuleboundError(f"{name}: the text is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    return b"".join(map(_read_file, paths)).replace(b"\r\n", b"\n")


def _read_file(path: Path) -> bytes:
    """Unicode as UTF-8, and any other encoding as it is."""
    content = read_bytes(path, MAX_BYTES)
    with suppress(RuleboundError):
        content = decode_text(content, str(path)).encode()
    if b"\0" in content:
        raise RuleboundError(f"{path}: this is not text. {_HOW}")
    return content
