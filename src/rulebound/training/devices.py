"""The device that trains, and the number of CPU threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from statistics import fmean

import torch

from rulebound.errors import RuleboundError, quote
from rulebound.launch import launched_ranks
from rulebound.progress import announce
from rulebound.tasks.task import Task
from rulebound.training.recipe import Recipe

_WORK_FOR_A_GPU = 30_000_000
"""Weights times tokens in a step. Below this a GPU's time goes on launching kernels, and a CPU is done sooner."""

_SAMPLED_BATCHES = 5  # to estimate a batch's length; a rough figure will do


def choose_device(name: str, recipe: Recipe, task: Task) -> torch.device:
    """As `find_device`, but `auto` takes a GPU only for steps that are large enough to gain, and says so."""
    if name != "auto":
        return find_device(name)
    if not torch.cuda.is_available():
        name, reason = "cpu", "there is no CUDA GPU"
    elif _tokens(recipe, task) * recipe.block_weights < _WORK_FOR_A_GPU:
        name, reason = "cpu", "steps this small are slower on a GPU"
    else:
        name, reason = "cuda", "the steps are large enough to gain from it"
    announce(f"--device auto chose {name}, since {reason}.")
    return find_device(name)


def _tokens(recipe: Recipe, task: Task) -> float:
    """Those of a usual step. Of a pool's contexts only the queries pass through the whole layer."""
    if recipe.training.pool:
        return recipe.training.batch_size
    lengths = (task.draw_batch(Random(seed), 2).coordinates.length for seed in range(_SAMPLED_BATCHES))
    return recipe.training.batch_size * fmean(lengths)


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and launched_ranks() > 1:
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except Exception as error:  # each backend that is missing raises a type of its own
        raise RuleboundError(
            f"--device: {quote(name)} is not available here. Use cpu, auto or, with a GPU, cuda."
        ) from error
    return device


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Use this many CPU threads for a while. Small models are fastest, and repeatable, on one."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
