"""How far an approximate model's answers can be trusted, as rows that it did not train on have shown."""

import math
from collections.abc import Callable, Sequence
from typing import Self
from unicodedata import category, name

import pydantic
import torch
from torch import Tensor
from torch.autograd.functional import hessian, jacobian

from rulebound.errors import quote
from rulebound.nn.transformer import Transformer
from rulebound.rules.approximate.task import ApproximateTask, Guess
from rulebound.rules.shared.rule import Alternative, Ranking
from rulebound.settings import Settings
from rulebound.structure.format import MALFORMED, Symbols

_ERRORS_LEFT = 0.55  # answers that are not doubted should be wrong about half as often as all
_FEWER_ERRORS_LEFT = 0.4  # or still less often, where that is cheap
_FEW_DOUBTED = 0.22  # cheap means that about a fifth of the answers are doubted
_LEAST_THRESHOLD = 0.5  # an answer that is more likely wrong than right is always doubted
_HIGH_THRESHOLD = 0.9  # a higher one doubts mostly right answers, so it must be cheap
_MOST_THRESHOLD = 0.99  # a few hundred held-out rows cannot tell higher confidences apart
_BEYOND_ROWS = 0.5  # no held-out row vouches for an input unlike all rows, so its confidences are cut to this share
_USUAL = (0.0, 1.0, -3.5)  # log sharpness, slope and none: the model's own odds, and 3% for none of a sure answer
_PULL = 0.5  # towards those, as a normal prior of variance 1 would
_NEWTON_STEPS = 50  # at most; about six are needed
_SETTLED = 1e-5  # a shorter step changes no confidence in the three places that are shown


class Calibration(Settings):
    """Turns log probabilities into confidences, by one softmax over an input's answers and "none of these".

    An answer's logit is `sharpness` times its lag behind the best. That of none is `none`, less `slope` times the best
    one's log probability. The rows' inputs had from `shortest` to `longest` symbols.
    """

    sharpness: float = pydantic.Field(gt=0)
    slope: float
    none: float
    threshold: float = pydantic.Field(default=0.0, ge=0, le=1)
    shortest: int
    longest: int

    @classmethod
    def fit(cls, guesses: Sequence[Sequence[Guess]], right: Sequence[Sequence[bool]], lengths: Sequence[int]) -> Self:
        """The likeliest parameters, given which guesses were right. Few rows leave them near usual values."""
        width = max(map(len, guesses))
        scores = torch.tensor([[*(one.score for one in own), *[-1e4] * (width - len(own))] for own in guesses]).double()
        wanted = torch.tensor([[*own, *[False] * (width - len(own)), not any(own)] for own in right])
        usual = scores.new_tensor(_USUAL)

        def loss(values: Tensor) -> Tensor:
            best = scores[:, :1]
            logits = torch.cat([values[0].exp() * (scores - best), values[2] - values[1].clamp(min=0) * best], 1)
            logits = logits.log_softmax(1)
            return _PULL * (values - usual).square().sum() - logits.masked_fill(~wanted, -1e9).logsumexp(1).sum()

        sharpness, slope, none = _minimum(loss, usual).tolist()
        fitted = cls(sharpness=math.exp(sharpness), slope=slope, none=none, shortest=min(lengths), longest=max(lengths))
        flawless = all(own[0] for own in right)
        threshold = _LEAST_THRESHOLD if flawless else _threshold([fitted.confidences(own)[0] for own in guesses])
        return fitted.model_copy(update={"threshold": threshold})

    def confidences(self, guesses: Sequence[Guess]) -> list[float]:
        best = guesses[0].score
        weights = [math.exp(self.sharpness * (guess.score - best)) for guess in guesses]
        total = sum(weights) + math.exp(min(50.0, self.none - max(0.0, self.slope) * best))
        return [weight / total for weight in weights]

    def rank(self, task: ApproximateTask, model: Transformer, inputs: Sequence[str], top: int) -> list[Ranking]:
        return [
            self.ranking(task, text, guesses, top)
            for text, guesses in zip(inputs, task.guesses(model, inputs), strict=True)
        ]

    def ranking(self, task: ApproximateTask, text: str, guesses: Sequence[Guess], top: int = 1) -> Ranking:
        strange = self._why_strange(task, task.encode(text)[1]) or task.layout.tags.why_strange(text)
        pairs = zip(guesses, self.confidences(guesses), strict=True)
        found = [Alternative(one.answer, own * _BEYOND_ROWS if strange else own) for one, own in pairs]
        return Ranking(found[0].answer, strange or self._doubt(found[0]), found[0].confidence, found[:top])

    def _why_strange(self, task: ApproximateTask, symbols: Symbols) -> str | None:
        if unknown := next((symbol for symbol in symbols if symbol not in task.layout.input.known), None):
            named = (
                f" ({name(unknown, '').lower()})" if category(unknown[0]).startswith("M") and not unknown[1:] else ""
            )
            return f"no row has the symbol {quote(unknown)}{named}"
        if not self.shortest <= len(symbols) <= self.longest:
            return f"the rows have {self.shortest:,} to {self.longest:,} symbols, and the input has {len(symbols):,}"
        return None

    def _doubt(self, best: Alternative) -> str | None:
        if best.answer.endswith(MALFORMED):
            return "the model's answer is malformed"
        if best.confidence < self.threshold:
            return f"its confidence of {best.confidence:.3f} is below the threshold of {self.threshold:.3f}"
        return None


def _minimum(loss: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Newton's method. Making any of torch's optimisers would import the compiler, which takes seconds."""
    for _ in range(_NEWTON_STEPS):
        curvatures, axes = torch.linalg.eigh(hessian(loss, values))
        step = axes @ (axes.T @ jacobian(loss, values) / curvatures.abs().clamp(min=2 * _PULL))
        before = loss(values)
        while step.norm() > _SETTLED and not loss(values - step) < before:
            step = step / 2
        if not step.norm() > _SETTLED:
            break
        values = values - step
    return values


def _threshold(confidences: Sequence[float]) -> float:
    """One that about halves the expected share of wrong answers. It goes further, or high, only while it doubts few."""
    ordered = sorted(confidences, reverse=True)
    further = min(_leaving(_FEWER_ERRORS_LEFT, ordered), ordered[-1 - int(_FEW_DOUBTED * len(ordered))])
    return max(_LEAST_THRESHOLD, min(_leaving(_ERRORS_LEFT, ordered), _HIGH_THRESHOLD), min(further, _MOST_THRESHOLD))


def _leaving(share: float, ordered: Sequence[float]) -> float:
    """The lowest confidence from which on the expected error is at most this share of that of all answers."""
    allowed = share * (1 - sum(ordered) / len(ordered))
    threshold, expected = _MOST_THRESHOLD, 0.0
    for count, confidence in enumerate(ordered, 1):
        expected += 1 - confidence
        if expected <= allowed * count:
            threshold = confidence
    return threshold
