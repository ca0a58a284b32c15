"""Which inputs a file's rows decide, judged on the plain text of an input and its answer."""

from dataclasses import dataclass

from rulebound.errors import quote
from rulebound.rules.shared.portable.forms import Texts
from rulebound.rules.shared.portable.rivals import Condition, Edits, Invariant, disagreement
from rulebound.rules.shared.portable.shapes import Shapes
from rulebound.templates.template import Template


@dataclass(frozen=True)
class Label:
    """What the inputs with one answer looked like, in a file that has only a few answers."""

    shapes: Shapes
    texts: Texts


@dataclass(frozen=True)
class Scope:
    inputs: Shapes
    answers: Shapes
    labels: dict[str, Label]
    edits: tuple[Edits, ...]
    conditions: tuple[Condition, ...]
    invariants: tuple[Invariant, ...]
    edited_end: Texts | None  # the inputs' outermost symbols, at the one end that the rule changes
    template: Template | None = None  # a rival that rewrites fields

    def doubt(self, text: str, answer: str) -> str | None:
        """A rival that answers otherwise, or a shape that no row had."""
        for rival in self._rivals():
            if (theirs := rival.answer(text)) != answer:
                return disagreement(rival, theirs)
        if self.template and (theirs := self.template.rival_answer(text)) not in ("", answer):
            return disagreement(self.template.in_words()[0].rstrip(".").replace("Write", "write", 1), theirs)
        if unseen := self.inputs.unseen(text) or self.answers.unseen(answer):
            return f"in no row {unseen}"
        if self.edited_end and (unseen := self.edited_end.unseen(text)):
            return f"in no row {unseen}"
        for invariant in self.invariants:
            if doubt := invariant.doubt(text, answer):
                return doubt
        if (label := self.labels.get(answer)) and (unseen := label.shapes.unseen(text) or label.texts.unseen(text)):
            return f"in no row with the answer {quote(answer)} {unseen}"
        return None

    def confirms(self, text: str, answer: str) -> bool:
        """Whether there are rivals and all give this answer.

        They were found in another way than the model, so they vouch for a step of it that no row took.
        """
        return {rival.answer(text) for rival in self._rivals()} == {answer}

    def ignores_words(self) -> bool:
        """Whether a rival fits that names no word, so that it does not matter which words an input has."""
        arguments = ("".join(argument for _, *own in rival.steps for argument in own) for rival in self.edits)
        return any(not any(map(str.isalpha, joined)) for joined in arguments)

    def _rivals(self) -> tuple[Edits | Condition, ...]:
        return (*self.edits, *self.conditions)
