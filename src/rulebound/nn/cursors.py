"""Cursors: for each head a distribution over the prompt's positions, which moves as the answer is written.

This file is the plain reference. Soft cursors are the histogram filters of PRISM (Lee, arXiv 2506.00920), and their own
loss is the likelihood of a hidden Markov model.
"""

import copy
from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from rulebound.errors import RuleboundError

REACH = 2
"""A cursor sees so many symbols to each side, and steps at most as far."""

STEPS = tuple(range(-REACH, REACH + 1))
JUMP = len(STEPS)
"""The last move, after the steps, goes to the cursor's landing place."""

PAD = -1
FLOOR = 1e-6  # the least probability of a soft choice; it keeps every path alive, and numbers far from underflow
GRID = 64  # hardened scores are multiples of 1 / GRID, so their sums are exact in any order

# The start leans, as scores. One set serves every task.
_STEP_LEAN, _JUMP_LEAN, _START_LEAN, _STAY_LEAN = 2.0, -2.0, 3.0, 1.0
# The schedule, in shares of training. Evidence fades before the end, since a hard cursor cannot correct itself by it.
_FADES, _FADED, _SHARPENING = 0.4, 0.6, 4.0


class Cursors(nn.Module):
    """`count` cursors with `states` hidden states each, over prompts of tokens below `vocabulary`.

    A prompt begins with the token `opening`, ends with `closing`, and is padded on the right with -1. After each
    written token a cursor takes its next state, and then steps by -2 to +2 or jumps to its landing place. Small
    tables decide all that from the five symbols around it. No length enters anywhere.

    At first the cursors lean in turn to read forwards from the opening, backwards from the closing, and both ways
    from each of the `separators`.
    """

    hardened: Tensor

    def __init__(
        self,
        vocabulary: int,
        count: int = 8,
        states: int = 3,
        *,
        opening: int = 0,
        closing: int = 1,
        separators: Sequence[int] = (),
    ) -> None:
        super().__init__()
        if min(count, states) < 1 or not all(0 <= mark < vocabulary for mark in (opening, closing, *separators)):
            raise RuleboundError(
                f"Cursors need a count and states of at least 1, and marks below the vocabulary of {vocabulary}."
            )
        self.vocabulary, self.count, self.states = vocabulary, count, states
        self.sharpness, self.evidence = 1.0, 1.0

        def table(scale: float, *shape: int) -> nn.Parameter:
            return nn.Parameter(scale * torch.randn(*shape, count))

        # The cursor is every table's last axis. Choices are the next states, and then the moves.
        choices = states + JUMP + 1
        self.around = table(0.03, len(STEPS), vocabulary, states, choices)
        self.bias = table(0.3, states, choices)
        self.written = table(0.03, vocabulary, states, states)
        self.places = table(0.1, len(STEPS), vocabulary, 2)  # the start, and the landing place
        self.expects = table(0.1, vocabulary, vocabulary, 1)  # the next token, by the symbol under the cursor
        self.expects_in_state = table(0.3, vocabulary, vocabulary, states)
        self.register_buffer("hardened", torch.tensor(False))
        self._lean([(opening, 1), (closing, -1), *((mark, step) for mark in separators for step in (1, -1))])

    @torch.no_grad()
    def _lean(self, leans: Sequence[tuple[int, int]]) -> None:
        self.bias[:, self.states + JUMP] += _JUMP_LEAN
        for cursor in range(self.count):
            mark, step = leans[cursor % len(leans)]
            self.bias[:, self.states + STEPS.index(step), cursor] += _STEP_LEAN
            self.places[STEPS.index(-step), mark, 0, cursor] += _START_LEAN
            if cursor < self.count / 2:
                self.bias[:, : self.states, cursor] += _STAY_LEAN * torch.eye(self.states)

    def forward(
        self, prompt: Int[Tensor, "batch length"], written: Int[Tensor, "batch written"]
    ) -> Float[Tensor, "batch cursors steps length"]:
        """The bias to add to attention scores over the prompt: before the first written token, and after each."""
        return safe_log(self.distributions(prompt, written).sum(-2).permute(0, 3, 1, 2))

    def loss(self, prompt: Int[Tensor, "batch length"], answer: Int[Tensor, "batch written"]) -> Tensor:
        """How badly each cursor alone predicts the answer, which is padded with -1. Add it to your model's loss.

        It fades with the evidence, and includes the penalty that keeps moves from depending on symbols needlessly.
        """
        expected = self.expectations()[answer.clamp(min=0)[:, :, None], prompt.clamp(min=0)[:, None]]
        likelihoods = (self.distributions(prompt, answer[:, :-1]) * expected).sum((2, 3))
        return self.loss_of(likelihoods[answer != PAD])

    def loss_of(self, likelihoods: Float[Tensor, "tokens cursors"]) -> Tensor:
        own_weight, penalty = 0.3, 1e-3
        dependence = self.around.abs().sum() + self.written.abs().sum()
        return penalty * dependence - own_weight * self.evidence * likelihoods.log().mean(0).sum()

    def anneal(self, done: float) -> None:
        """Call this before each step, with the share of training that is done. Harden at about 0.85."""
        self.evidence = min(1.0, max(0.0, (_FADED - done) / (_FADED - _FADES)))
        self.sharpness = 1 + _SHARPENING * max(0.0, done - _FADES)

    def harden(self) -> "Cursors":
        """Return a copy in which each cursor is at one position and in one state, at any length."""
        return copy.deepcopy(self).harden_()

    @torch.no_grad()
    def harden_(self) -> "Cursors":
        """Harden in place. The tables then get no gradient, and whatever reads the cursors can go on training."""
        for table in (self.around, self.bias, self.written, self.places):
            table.mul_(GRID).round_().div_(GRID)
        self.hardened.fill_(True)
        return self

    def expectations(self) -> Float[Tensor, "next symbol states cursors"]:
        return (self.expects + self.expects_in_state).softmax(0) + 10 * FLOOR

    def distributions(
        self, prompt: Int[Tensor, "batch length"], written: Int[Tensor, "batch written"]
    ) -> Float[Tensor, "batch steps length states cursors"]:
        """Where the cursors are. A soft one first weighs its positions by how well each foretold the written token."""
        real, states = prompt != PAD, self.states
        batch, length = prompt.shape
        one_hot = functional.one_hot(prompt.clamp(min=0), self.vocabulary) * real[..., None]
        windows = functional.pad(one_hot, (0, 0, REACH, REACH)).unfold(1, len(STEPS), 1).mT.to(self.bias.dtype)
        scores = torch.einsum("bnwv,wvsch->bnsch", windows, self.around) + self.bias
        places = torch.einsum("bnwv,wvph->bnph", windows, self.places).masked_fill(~real[..., None, None], -torch.inf)
        start, landing = (self._choose(places, 1, FLOOR) * real[..., None, None]).unbind(2)
        moves = self._choose(scores[:, :, :, states:], 3, FLOOR)
        targets = torch.arange(length, device=prompt.device)[:, None] + prompt.new_tensor(STEPS)
        targets = torch.minimum(targets.clamp(min=0), real.sum(1)[:, None, None] - 1)
        targets = targets.view(batch, -1, 1, 1).expand(-1, -1, states, self.count)
        evidence = self.expectations() ** (0.0 if self.hardened else self.evidence)
        at = [functional.pad(start[:, :, None], (0, 0, 0, states - 1))]
        for token in written.clamp(min=0).T:
            weighed = at[-1] * evidence[token[:, None], prompt.clamp(min=0)]
            weighed = weighed / weighed.sum((1, 2), keepdim=True)
            turns = self._choose(scores[:, :, :, :states] + self.written[token][:, None], 3)
            flow = (weighed[:, :, :, None] * turns).sum(2)[:, :, :, None] * moves
            stepping = flow[:, :, :, :JUMP].transpose(2, 3).flatten(1, 2)
            jumping = landing[:, :, None] * flow[:, :, :, JUMP].sum(1, keepdim=True)
            at.append(jumping.scatter_add(1, targets, stepping))
        return torch.stack(at, 1)

    def _choose(self, scores: Tensor, axis: int, floor: float = 0.0) -> Tensor:
        """Among equal scores, a hard cursor takes the first."""
        if self.hardened:
            return torch.zeros_like(scores).scatter(axis, scores.argmax(axis, keepdim=True), 1.0)
        return (self.sharpness * scores).softmax(axis) + floor


def safe_log(mass: Tensor) -> Tensor:
    """Minus infinity where there is no mass, with a finite gradient."""
    return mass.clamp(min=torch.finfo(mass.dtype).tiny).log().masked_fill(mass == 0, -torch.inf)
