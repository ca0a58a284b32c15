"""The Templatic Generation Task of Smolensky et al. (2024), on a reconstruction of their data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from string import ascii_lowercase
from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from rulebound.errors import RuleboundError, quote
from rulebound.nn.readouts import Outputs, make_readout
from rulebound.nn.settings import ModelSettings
from rulebound.nn.transformer import TokenEmbedder, Transformer
from rulebound.settings import Settings
from rulebound.structure.coordinates import Coordinates
from rulebound.structure.example import Example
from rulebound.structure.layouts.words import FIRST_WORD, LATER_WORD, TURN, WordLayout
from rulebound.structure.relation import AfterSameSymbol, KeyAt, KeyIn, Offset, SameSymbol
from rulebound.tasks.bases.generative import GenerativeTask, follows
from rulebound.tasks.task import TRAINING_SPLIT, Split
from rulebound.tasks.templatic.lexicons import ENGLISH, LETTER_PAIRS
from rulebound.tasks.templatic.templates import (
    ANSWER,
    DELIMITERS,
    QUESTION,
    STOP,
    USUAL_SIZES,
    TemplateSizes,
    draw_echoes,
)

_LEXICONS = {"rlw": LETTER_PAIRS, "eng": ENGLISH}
_LOWER = (*LETTER_PAIRS, *ENGLISH)
_WORDS = (*ascii_lowercase, *_LOWER, *map(str.upper, _LOWER))
_LONG = (7,)  # words in a constituent that is longer than any of training's
_LATER_WORD = KeyAt(level="role", value=LATER_WORD)


class TemplaticSettings(Settings):
    shots: int = Field(default=1, ge=1, le=100)
    words: Literal["rlw", "eng"] = "rlw"
    echo_share: float = Field(default=0.1, ge=0, le=1)
    stutter: int = Field(default=2, ge=1, le=100)
    arbitrary_words: bool = False
    """Whether the words' rows follow `symbols.policy`, while the marks' rows train."""


class Templatic(GenerativeTask):
    """Fill an example's template with new words (reconstructed data): Q a + b A b + a . Q x + y A gives y + x ."""

    settings_type = TemplaticSettings
    settings: TemplaticSettings
    layout: WordLayout = WordLayout(headings=(QUESTION, ANSWER), stop=STOP, marks=DELIMITERS, words=_WORDS)
    pads_left = True
    closing_word = STOP
    closing_token = layout.ids[STOP]
    relations = (
        (KeyIn("earlier Q") & SameSymbol()).named("same symbol"),
        (KeyIn("earlier A") & Offset(1, level="field") & ~_LATER_WORD).named("next field"),
        (KeyIn("last Q") & AfterSameSymbol() & _LATER_WORD).named("next word"),
        (KeyIn("last Q") & KeyAt(level="role", value=FIRST_WORD)).named("cue constituent"),
    )

    @property
    def _usual(self) -> TemplateSizes:
        return TemplateSizes(_LEXICONS[self.settings.words], self.settings.shots)

    def _echoes(self, random: Random, count: int) -> list[Example]:
        return draw_echoes([*ascii_lowercase, *map(str.upper, self._usual.words)], random, count)

    def sample(self, random: Random, count: int) -> list[Example]:
        # Rows of one kind and one number of constituents need less padding.
        if random.random() < self.settings.echo_share:
            return self._echoes(random, count)
        return replace(self._usual, counts=(random.choice(USUAL_SIZES),)).draw(random, count)

    def splits(self, lengths: Sequence[int]) -> list[Split]:
        usual = self._usual
        families: dict[str, Callable[[int], TemplateSizes]] = {
            "ood_cons_len": lambda size: replace(usual, example_lengths=(size,), cue_lengths=(size,)),
            "ood_cons_count": lambda size: replace(usual, counts=(size,)),
        }
        return [
            *(Split(name, usual.draw) for name in (TRAINING_SPLIT, "dev", "test")),
            Split("ood_lexical", replace(usual, upper_examples=True, upper_cue=True).draw),
            *(
                Split(f"{family}_{size}", shape(size).draw, family, size)
                for family, shape in families.items()
                for size in lengths
            ),
            Split("dyn_ood_lexical", replace(usual, upper_cue=True).draw),
            Split("dyn_ood_cons_len", replace(usual, cue_lengths=_LONG).draw),
            Split("dyn_rev_cons_len", replace(usual, example_lengths=_LONG).draw),
            Split("stutter", replace(usual, repeats=self.settings.stutter).draw),
            Split("echo", self._echoes, scored=False),
        ]

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self.layout.vocabulary

    def make_ends(self, settings: ModelSettings, hints: int = 0) -> tuple[nn.Module, nn.Module]:
        segments = len(self.layout.segment_names) if settings.embed_segments else 0
        embedder = TokenEmbedder(len(self.vocabulary), settings.width, segments)
        return embedder, make_readout(settings, Outputs(len(self.vocabulary), embedder.tokens))

    def symbol_rows(self, model: Transformer) -> tuple[dict[str, nn.Embedding], range, range]:
        if not self.settings.arbitrary_words or not isinstance(model.embedder, TokenEmbedder):
            return super().symbol_rows(model)
        end = len(self.vocabulary)
        upper = end - len(_LOWER)
        return {"input": model.embedder.tokens}, range(end - len(_WORDS), upper), range(upper, end)

    def encode(self, text: str) -> tuple[list[int], str]:
        return [*self.layout.encode(text), TURN], text

    def target(self, example: Example, shape: str) -> list[int]:
        return self.layout.encode(example.output)

    def read(self, written: list[int], shape: str) -> str:
        return self.layout.decode(written)

    def answers(self, model: Transformer, inputs: Sequence[str]) -> list[tuple[str, str | None]]:
        doubt = "the model's answer reached its limit without a full stop"
        return [
            (one, None if one.split()[-1:] == [self.closing_word] else doubt) for one in self.predict(model, inputs)
        ]

    def matches(self, answer: str, example: Example) -> bool:
        return answer.split() == example.output.split()

    def _scored(self, whole: Coordinates) -> Tensor:
        return follows(whole.tokens == TURN)

    def answer_limit(self, text: str) -> int:
        # A program or a pretrained model may know words that the layout does not.
        return self.room(text)

    def room(self, shape: str) -> int:
        prompt = shape.split()
        if not prompt or (prompt[0], prompt[-1]) != (QUESTION, ANSWER):
            raise RuleboundError(
                f"{quote(' '.join(prompt))} does not start with Q and end with A, as in 'Q a + b A b + a . Q x + y A'."
            )
        # An answer takes each word of the cue at most once, and the rest from the first example's answer.
        cue = prompt[::-1].index(QUESTION)
        return cue + (max(0, prompt.index(STOP) - prompt.index(ANSWER)) if STOP in prompt else 0)
