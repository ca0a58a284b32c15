"""A process's place among others: under torchrun, or as a worker."""

import multiprocessing
import os
import signal
import threading


def launched_ranks() -> int:
    """How many processes were started together, or 1."""
    size = os.environ.get("WORLD_SIZE", "")
    return max(1, int(size)) if size.isdecimal() and {"RANK", "MASTER_ADDR"} <= os.environ.keys() else 1


def leads() -> bool:
    """Whether this is the process that prints and writes."""
    return launched_ranks() == 1 or os.environ["RANK"] == "0"


def follow_parent(*_: object) -> None:
    """End with the parent, or an orphan would keep its run locked against the next attempt."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
