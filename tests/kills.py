"""Stopping at each write in turn: a copy of a folder as a kill before each change to it would leave it."""

import multiprocessing
import os
import shutil
import sys
from pathlib import Path

_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "open")


def after_each_kill(folder, work, copies):
    """Run `work` in a process of its own, and return a copy of `folder` for each state that it went through.

    The process has ended by then, so its partial files are those of a dead writer.
    """
    child = multiprocessing.get_context("fork").Process(target=_record, args=(folder, work, copies))
    child.start()
    child.join()
    assert child.exitcode == 0
    return sorted(copies.iterdir())


def partial_files(folder):
    return list(folder.rglob("*.partial"))


def _record(folder, work, copies):
    last, count, copying = None, 0, False

    def copy(event, arguments):
        nonlocal last, count, copying
        if copying or event not in _CHANGES or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            return
        copying = True
        state = {(path, path.lstat().st_ino) for path in Path(folder).rglob("*")}
        if state != last:
            shutil.copytree(folder, copies / f"{count:04}")
            last, count = state, count + 1
        copying = False

    sys.addaudithook(copy)
    work()
    copy("os.remove", ())
