"""The base of all tasks whose answers are written token by token."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from rulebound.decoding.generation import generate
from rulebound.errors import RuleboundError, quote
from rulebound.nn.readouts import Outputs, make_readout
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import TokenEmbedder, Transformer
from rulebound.structure.coordinates import NO_TARGET, Coordinates
from rulebound.structure.example import Example
from rulebound.structure.format import BOUNDARY, EQUALS, MALFORMED
from rulebound.tasks.bases.padding import flush_right, groups_by_length, padded
from rulebound.tasks.task import Batch, DenseDecoding, RowRead, Task, blaming, for_each, next_token_loss

Written = tuple[int, list[int], Any]
"""An input's index, the tokens that the model wrote for it, and its shape."""


class GenerativeTask(Task):
    """A subclass gives a `layout`, and the way from text to tokens and back: `encode`, `room`, `target` and `read`.

    Batches, the loss, decoding and the exact match follow from those. A prompt's *shape* is whatever the last three
    must know of it, such as its length. By default a row is `$`, the input, `=`, the answer and `$`.
    """

    closing_token: ClassVar[int] = BOUNDARY
    """The token after which decoding stops."""

    pads_left: ClassVar[bool] = False
    """Whether the layout takes blanks on the left as padding, and not `$` on the right."""

    dense_decoding: ClassVar[DenseDecoding] = "always"

    @abstractmethod
    def encode(self, text: str) -> tuple[list[int], Hashable]:
        """The prompt's tokens and its shape. A bad input raises `RuleboundError`."""

    @abstractmethod
    def room(self, shape: Any) -> int:
        """The most tokens that the model may write, the closing one included."""

    @abstractmethod
    def target(self, example: Example, shape: Any) -> list[int]:
        """The tokens that the model should write. Decoding never calls this."""

    @abstractmethod
    def read(self, written: list[int], shape: Any) -> str:
        """The natural text of what a model wrote."""

    def answer_limit(self, text: str) -> int:
        return self.room(self.encode(text)[1])

    def has_token_loss(self) -> bool:
        return type(self).loss is GenerativeTask.loss and "loss" not in vars(self)

    def make_ends(self, settings: ModelSettings, hints: int = 0) -> tuple[nn.Module, nn.Module]:
        size = len(self.vocabulary) + hints
        segments = len(self.layout.segment_names) if settings.embed_segments else 0
        return TokenEmbedder(size, settings.width, segments), make_readout(settings, Outputs(size))

    def locate(self, examples: Sequence[Example]) -> Coordinates:
        def whole(example: Example) -> tuple[list[int], Hashable]:
            prompt, shape = self.encode(example.input)
            return prompt + self.target(example, shape), shape

        rows, shapes = zip(*for_each(whole, examples), strict=True)
        return self._locate_rows(rows, shapes)

    def _locate_rows(self, rows: Sequence[list[int]], shapes: Sequence[Any]) -> Coordinates:
        """Pad whole rows in the way that the layout expects, and give them their coordinates."""
        return self.layout.locate(flush_right(rows) if self.pads_left else padded(rows))

    def batch(self, examples: Sequence[Example]) -> Batch:
        return self._batch_of(self.locate(examples))

    def _batch_of(self, whole: Coordinates) -> Batch:
        scored = self._scored(whole)
        first = int(scored.any(0).nonzero()[0])
        return Batch(whole[:, :-1], whole.tokens.masked_fill(~scored, NO_TARGET)[:, first:])

    def _scored(self, whole: Coordinates) -> Tensor:
        """Which tokens of whole rows are targets: those after the first `=`, up to the closing token."""
        answer = follows(whole.tokens == EQUALS)
        return answer & ~follows(answer & (whole.tokens == self.closing_token))

    def loss(self, model: Transformer, batch: Batch) -> Tensor:
        return next_token_loss(model, batch)

    def write(self, model: Transformer, inputs: Sequence[str]) -> Iterator[Written]:
        """Check all inputs, and decode each greedily until the closing token, or until its room is used up."""
        encoded = for_each(self.encode, inputs)
        prompts, rooms = [prompt for prompt, _ in encoded], for_each(self.room, [shape for _, shape in encoded])
        for group in groups_by_length(list(map(len, prompts))) if self.pads_left else [list(range(len(inputs)))]:
            rows = [prompts[index] for index in group]
            # Rows that are flush on the right write their answers in step, which is faster.
            rows = flush_right(rows).tolist() if self.pads_left else rows
            # The limits of decoding are on length, so it is the longest input that meets them.
            with blaming(max(group, key=lambda index: len(prompts[index]), default=0)):
                answers = generate(model, self.layout, rows, self.closing_token, [rooms[index] for index in group])
            for index, answer in zip(group, answers, strict=True):
                yield index, answer, encoded[index][1]

    def predict(self, model: Transformer, inputs: Sequence[str]) -> list[str]:
        answers = {index: self.read(tokens, shape) for index, tokens, shape in self.write(model, inputs)}
        return [answers[index] for index in range(len(inputs))]

    def answers(self, model: Transformer, inputs: Sequence[str]) -> list[tuple[str, str | None]]:
        # The mark of a malformed answer tells nothing where a right one may end in it too.
        tells = not self.from_file and not any(token.endswith(MALFORMED) for token in self.vocabulary)
        doubt = "the model's answer is malformed" if tells else None
        return [(answer, doubt if answer.endswith(MALFORMED) else None) for answer in self.predict(model, inputs)]

    def row_read(self, model: Transformer, text: str, answer: str | None) -> RowRead:
        prompt, shape = self.encode(text)
        return self._row_of(prompt, self._answer_tokens(model, text, shape, answer), shape)

    def _row_of(self, prompt: list[int], written: Sequence[int], shape: Any) -> RowRead:
        return RowRead(self._locate_rows([[*prompt, *written[:-1]]], [shape]), self.read(list(written), shape))

    def _answer_tokens(self, model: Transformer, text: str, shape: Any, answer: str | None) -> list[int]:
        if answer is None:
            return next(iter(self.write(model, [text])))[1]
        example = Example(text, answer)
        written = self.target(example, shape)
        if not self.matches(own := self.read(written, shape), example):
            raise RuleboundError(
                f"this task writes out its steps, which for {quote(text)} lead to {quote(own)}, not to "
                f"{quote(answer)}. Give that answer, or none."
            )
        return written

    def score(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        return self.exact_match(self.predict(model, [example.input for example in examples]), examples)

    def score_with_scratchpad(self, model: Transformer, examples: Sequence[Example]) -> dict[str, float]:
        """`exact_match` counts an answer only if every token before it is right too."""
        whole = final = 0
        for index, written, shape in self.write(model, [example.input for example in examples]):
            if self.read(written, shape) == examples[index].output.strip():
                final += 1
                whole += written == self.target(examples[index], shape)
        return {"exact_match": whole / len(examples), "final_answer": final / len(examples)}


def follows(marked: Tensor) -> Tensor:
    """Whether some earlier token of the same row is marked."""
    return marked.cumsum(1) > marked
