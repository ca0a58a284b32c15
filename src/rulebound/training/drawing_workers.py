"""Drawing the batches of coming steps in other processes, for tasks that draw more slowly than a card trains."""

import sys
import warnings
from collections.abc import Callable, Iterator

import torch
from torch.utils.data import DataLoader, Dataset

from rulebound.errors import RuleboundError
from rulebound.launch import follow_parent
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
