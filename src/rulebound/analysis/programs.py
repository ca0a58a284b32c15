"""Scoring a PSL program on the problems that a trained model meets."""

from collections.abc import Sequence

from rulebound.errors import InputError, RuleboundError
from rulebound.psl.backends.execution import MAX_NEW_TOKENS, Backend
from rulebound.psl.backends.softmax.model import SoftmaxModel
from rulebound.structure.example import Example
from rulebound.tasks.task import Task

_PROMPTS_PER_GROUP = 64  # more are faster, but one failure makes the whole group run again singly


def score_program(backend: Backend, task: Task, examples: Sequence[Example]) -> dict[str, float]:
    """Exact match. A prompt on which the program fails at run time counts as answered wrongly."""
    prompts = [example.input for example in examples]
    rooms = [_room(task, prompt) for prompt in prompts]
    if isinstance(backend, SoftmaxModel):
        _check_fit(prompts, rooms, backend.shape.max_length)
    answers = []
    for start in range(0, len(prompts), _PROMPTS_PER_GROUP):
        group = slice(start, start + _PROMPTS_PER_GROUP)
        answers += _answer(backend, prompts[group], rooms[group])
    return task.exact_match(answers, examples)


def _room(task: Task, prompt: str) -> int:
    """The room that a trained model gets. A file may also hold prompts of another form, for another program."""
    try:
        return task.answer_limit(prompt)
    except RuleboundError:
        return MAX_NEW_TOKENS


def _check_fit(prompts: Sequence[str], rooms: Sequence[int], max_length: int) -> None:
    """A model that was compiled too small is the caller's mistake, and must not pass for a wrong program."""
    needs = [len(prompt.split()) + room - 1 for prompt, room in zip(prompts, rooms, strict=True)]
    if max(needs) > max_length:
        raise InputError(
            needs.index(max(needs)),
            f"a prompt and the room for its answer take {max(needs):,} cells, but the softmax model takes "
            f"{max_length:,}. Raise --max-length.",
        )


def _answer(backend: Backend, prompts: Sequence[str], rooms: Sequence[int]) -> list[str]:
    try:
        answers = backend.run(prompts, max_new_tokens=max(rooms))
    except InputError:
        if len(prompts) == 1:
            return [""]
        # One failure ends a whole batch, so each prompt gets a run of its own.
        return [_answer(backend, [prompt], [room])[0] for prompt, room in zip(prompts, rooms, strict=True)]
    return [" ".join(answer.split()[:room]) for answer, room in zip(answers, rooms, strict=True)]
