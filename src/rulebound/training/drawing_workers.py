"""Drawing the batches of coming steps in other processes, for tasks that draw more slowly than a GPU trains."""

import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from rulebound.errors import RuleboundError, first_line
from rulebound.launch import follow_parent
from rulebound.plugins import plugin_folders, searching
from rulebound.tasks.task import Batch


class _Steps(Dataset[Batch | RuleboundError]):
    """An error is returned, since the loader would put a traceback into its message."""

    def __init__(self, draw: Callable[[int], Batch]) -> None:
        self._draw = draw

    def __getitem__(self, step: int) -> Batch | RuleboundError:
        try:
            return self._draw(step)
        except RuleboundError as error:
            return RuleboundError(str(error))

    def __reduce__(self) -> tuple[Any, ...]:
        """Where workers are spawned and not forked, as on macOS and Windows, they are sent the task."""
        try:
            return _received, (pickle.dumps(self._draw), plugin_folders())
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise _unsendable(first_line(error)) from error


def _received(content: bytes, folders: list[str]) -> _Steps:
    try:
        with searching(folders):
            return _Steps(pickle.loads(content))
    except (ImportError, AttributeError) as error:
        return _Steps(partial(_refuse, first_line(error)))


def _refuse(cause: str, step: int) -> Batch:
    raise _unsendable(cause)


def _unsendable(cause: str) -> RuleboundError:
    return RuleboundError(
        f"training.workers: the task and the model cannot be sent to another process ({cause}). Define your classes "
        f"and functions at the top level of a module, or set training.workers=0."
    )


def drawn_by_workers(draw: Callable[[int], Batch], first: int, workers: int) -> Iterator[Batch | RuleboundError]:
    """The batches from step `first` on, in order. The processes end when the iterator is dropped."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")  # the user has chosen their number
        loader = DataLoader(
            _Steps(draw),
            batch_size=None,
            sampler=range(first, sys.maxsize),
            num_workers=workers,
            collate_fn=_as_it_is,
            worker_init_fn=follow_parent,
            generator=torch.Generator(),
        )
        return iter(loader)


def _as_it_is(batch: object) -> object:
    return batch
