"""Compiling loops with numba. Loading it takes most of a second, so import what uses this only when it is needed.

The cache notices a change only to a function's own file. After changing what it calls elsewhere, touch that file too.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(signature: Any = None, *, allocates: bool = False, **options: Any) -> Callable[[Function], Function]:
    """Unless a function `allocates` arrays, it need not count references, which would take much of its time."""

    def decorate(function: Function) -> Function:
        loops: Any = numba.njit(**{"error_model": "numpy", "_nrt": allocates, **options})(function)
        with suppress(RuntimeError):  # no folder is writable, so every process compiles anew
            loops.enable_caching()
        if signature is not None:
            loops.compile(signature)
            loops.disable_compile()
        return loops

    return decorate
