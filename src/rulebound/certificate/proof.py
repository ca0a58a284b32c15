"""What the checker needs of a proof. A proof lists cases and tries inputs; it never judges them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor

from rulebound.certificate.record import Certificate
from rulebound.nn.transformer import Transformer
from rulebound.structure.example import Example
from rulebound.tasks.task import Task

MAX_CONTEXTS = 1_000_000  # all are held in memory at once; `--max-contexts` changes the limit
INFERRED_REFUTATION = "The model answers {counterexample} with {predicted}, and the inferred rule with {expected}."
ONLY_EXAMPLES = "Only the examples vouch for that rule."


class UnsupportedError(Exception):
    """No proof has an argument for this model or task. The message is a phrase that says why."""


class UncheckedError(UnsupportedError):
    """There may be an argument, but nothing was checked. The message is the certificate's whole reason."""


class TooManyError(Exception):
    """The exploration passed its limit. A message, if there is one, replaces the proof's `too_many`."""


@dataclass(frozen=True, kw_only=True)
class Cases:
    """Pairs of a context and the token that must follow. A subclass holds the contexts in its proof's own form."""

    targets: Tensor
    count: int  # of contexts, as the certificate gives it
    complete: bool = True  # a mere sample can refute a model, but not certify it


class Checked(NamedTuple):
    """The outcome of a second check."""

    trials: int  # inputs that agreed with the enumeration
    fault: str | None = None  # how the next one did not
    suspects: Sequence[Example] = ()  # inputs that the model may therefore get wrong


OwnCases = TypeVar("OwnCases", bound=Cases)


class Proof(ABC, Generic[OwnCases]):
    """An argument that a model of the `task` which is right in finitely many cases is right at every length."""

    task: Task
    quick = False  # set by training, which leaves a slow check to `rulebound certify`
    max_witnesses = 256  # only so many are decoded: one wrong answer is enough, and the worst come first

    refutation = "The model answers {counterexample} with {predicted}, not {expected}."
    too_many = "The window is too wide, or the machine has too many states, for {limit:,} contexts."
    untried = "The second check found no valid input that is short enough to try."

    @property
    @abstractmethod
    def claim(self) -> str:
        """What holds of a model that passes."""

    @abstractmethod
    def check_covered(self, model: Transformer) -> None:
        """Raise `UnsupportedError` unless the argument is known to hold for this model, its readout aside."""

    @abstractmethod
    def cases(self, model: Transformer, limit: int) -> OwnCases:
        """Every context of a covered model. Past the `limit`, a sample of them or `TooManyError`."""

    @abstractmethod
    def logits(self, model: Transformer, cases: OwnCases) -> Iterator[Tensor]:
        """Those of all the cases, in order and in batches."""

    @abstractmethod
    def witnesses(self, cases: OwnCases, failing: Sequence[int]) -> list[Example]:
        """Inputs that may meet these cases, which come worst first, with the rule's answers."""

    @abstractmethod
    def second_check(self, model: Transformer, cases: OwnCases, tolerance: float) -> Checked:
        """Whole inputs in the plain forward pass, whose contexts it works out without the enumeration's help."""

    def fingerprint(self, certificate: Certificate) -> str | None:
        """A hash of the rule for a new certificate, unless that of the model's structure covers it."""
        return None

    def why_stale(self, stored: Certificate) -> str | None:
        """How the rule differs from the one that a stored certificate names."""
        return None

    def is_usual(self, example: Example) -> bool:
        """Whether a wrong answer to this input outweighs the certificate of a narrower proof."""
        return True
