import io
import shutil
import sys
from typing import NamedTuple

import pytest
import torch
from hypothesis import HealthCheck, settings

import rulebound
from rulebound.certificate.certifier import Certifier
from rulebound.cli.main import main
from rulebound.decoding.contexts import why_no_contexts
from rulebound.tasks.arithmetic.addition import Addition

torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _enumerate_once():
    """Dozens of tests certify an adder. Its contexts depend on no weight, so each set is enumerated only once."""
    known, enumerate_anew = {}, Certifier.enumerate

    def remembering(self, model):
        if not isinstance(self.task, Addition) or why_no_contexts(model):
            return enumerate_anew(self, model)
        gates = model.prior.open.any(1).numpy().tobytes()
        key = (self.task.layout, self.task.machine, self.max_contexts, model.prior.relations, gates)
        if key not in known:
            known[key] = enumerate_anew(self, model)
        return known[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Certifier, "enumerate", remembering)
        yield


@pytest.fixture(scope="session")
def adder_folder(tmp_path_factory):
    """The default recipe, trained once. Tests that change it take `adder_copy`."""
    quick = {"evaluation.lengths": [10, 100], "evaluation.count": 20}
    return rulebound.train("addition", out=tmp_path_factory.mktemp("adder"), settings=quick).path


@pytest.fixture
def adder(adder_folder):
    return rulebound.load(adder_folder)


@pytest.fixture
def adder_copy(adder_folder, tmp_path):
    return shutil.copytree(adder_folder, tmp_path / "copy")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def command(capsys, monkeypatch):
    """Run the command in this process."""

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run
