"""Processes that start at once, being forked from a server that has imported torch and rulebound and done nothing else.

They have neither the tests' patches nor their shape checks.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

COMMAND = "from rulebound.cli.main import main; main()"
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["torch._dynamo", "rulebound.api", "rulebound.cli.main", "rulebound.reporting.page"])


class Python:
    """Like `subprocess.Popen` of `python -c program arguments`, with its output captured as text."""

    def __init__(self, program, *arguments, environment=None, cwd="."):
        self._output = tempfile.TemporaryDirectory()
        self._paths = [Path(self._output.name, name) for name in ("out", "err")]
        given = (program, list(map(str, arguments)), {**os.environ, **(environment or {})}, cwd, self._paths)
        self._process = CONTEXT.Process(target=_run, args=given)
        self._process.start()

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def communicate(self, timeout=300):
        self._process.join(timeout)
        if self.returncode is None:
            self._process.kill()
            raise TimeoutError(f"the process did not end in {timeout} seconds")
        with self._output:
            return [path.read_text() for path in self._paths]

    def succeed(self):
        out, err = self.communicate()
        assert self.returncode == 0, err
        return out, err


def _run(program, arguments, environment, cwd, paths):
    for descriptor, path in enumerate(paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.update(environment)
    os.chdir(cwd)
    sys.argv = ["-c", *arguments]
    exec(program, {"__name__": "__main__"})
