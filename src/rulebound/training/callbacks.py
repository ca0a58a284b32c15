"""What a user's callback is given during training."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from rulebound.errors import InputError, RuleboundError, quote
from rulebound.launch import launched_ranks
from rulebound.nn.ensemble import joined
from rulebound.nn.transformer import Transformer, evaluating
from rulebound.settings import Settings
from rulebound.tasks.task import Task


class Stopped(Settings):
    """A callback ended training after `step` steps, and gave this `reason`."""

    step: int
    reason: str


class TrainingState:
    """Training just after a logged step, as a callback of `train` sees it.

    `step` counts all steps so far, `metrics` is that step's entry in the run's log, and `member` counts from 0 the
    model of an ensemble that is being trained. There is no task here, so that no test split can steer training.

    ```python
    def stop_when_fitted(state):
        if state.metrics["loss"] < 0.01:
            state.stop("the loss is below 0.01")
    ```
    """

    def __init__(
        self, metrics: Mapping[str, Any], member: int, task: Task, copy_members: Callable[[], list[Transformer]]
    ) -> None:
        self.step: int = metrics["step"]
        self.metrics = dict(metrics)
        self.member = member
        self._task = task
        self._copy_members = copy_members
        self._reason: str | None = None
        self._is_over = False

    def __repr__(self) -> str:
        return f"TrainingState({self.metrics})"

    @property
    def model(self) -> Transformer:
        """A copy of the model, on the CPU and in evaluation mode. Nothing that is done to it reaches training."""
        return self._members[-1]

    @cached_property
    def _members(self) -> list[Transformer]:
        self._check_present("read the model")
        return self._copy_members()

    def predict(self, inputs: Iterable[str]) -> list[str]:
        """The answers of `model` to inputs of your own. In an ensemble, the finished members answer with it."""
        if isinstance(inputs, str):
            raise RuleboundError(f"predict takes a list of inputs here, as in predict([{quote(inputs)}]).")
        texts = list(inputs)
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise InputError(index, f"expected text, got {type(text).__name__}.")
        with evaluating(model := joined(self._members)):
            return self._task.predict(model, texts)

    def stop(self, reason: str = "") -> None:
        """End training after this step. The run is then finished as usual, and its results say that it stopped.

        In an ensemble this ends the member that is being trained, and the next one begins.
        """
        self._check_present("stop training")
        self._reason = str(reason).encode(errors="backslashreplace").decode()

    def _check_present(self, action: str) -> None:
        if self._is_over:
            raise RuleboundError(f"Training has gone on since step {self.step}. To {action}, do so in the callback.")


Callback = Callable[[TrainingState], object]


def checked_callbacks(callbacks: Iterable[Callback]) -> tuple[Callback, ...]:
    """Refuse, before any work is done, what could not be called during training."""
    if isinstance(callbacks, str) or not isinstance(callbacks, Iterable):
        raise RuleboundError(f"callbacks must be a list of functions, not {quote(repr(callbacks), 80)}.")
    listed = tuple(callbacks)
    for index, callback in enumerate(listed):
        if not callable(callback) or isinstance(callback, type):
            raise RuleboundError(
                f"callbacks[{index}] must be a function or a callable instance that takes a TrainingState, not "
                f"{quote(repr(callback), 80)}."
            )
    if listed and launched_ranks() > 1:
        raise RuleboundError("callbacks need one process, not torchrun. To log there, set training.tensorboard.")
    return listed


def call_each(callbacks: Sequence[Callback], state: TrainingState) -> Stopped | None:
    """Every callback sees the step, even if an earlier one has asked to stop."""
    try:
        for callback in callbacks:
            callback(state)
    finally:
        state._is_over = True
    return None if state._reason is None else Stopped(step=state.step, reason=state._reason)
