import io
import shutil
import sys
from typing import NamedTuple

import pytest
import torch
from hypothesis import HealthCheck, settings

import rulebound
from rulebound.certificate.certifier import Certifier, supported_window
from rulebound.cli.main import main
from rulebound.decoding.contexts import why_no_contexts
from rulebound.tasks.arithmetic.addition import Addition

torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


_TRAIN_ADDERS_IN_PASSING = {"cli", "nn", "reporting", "runs", "sweeps", "training"}
_adder_contexts = {}


@pytest.fixture(scope="module", autouse=True)
def _share_adder_contexts(request):
    """Every run ends with a certificate, and enumerating an adder's contexts takes seconds.

    So tests of other things share them among plain adders with equal settings, which decide the sampler. Tests in
    all other folders, those of the certificate above all, meet the certifier as it is.
    """
    enumerate_anew = Certifier.enumerate

    def sharing(self, model):
        task = self.task
        if type(task) is not Addition or why_no_contexts(model) or any(map(callable, vars(task).values())):
            return enumerate_anew(self, model)
        supported_window(model, task)
        sampler = (task.settings, Addition.sample, Addition.draw)
        gates = model.prior.open.any(1).numpy().tobytes()
        key = (sampler, task.layout, task.machine, self.max_contexts, model.prior.relations, gates)
        if key not in _adder_contexts:
            _adder_contexts[key] = enumerate_anew(self, model)
        return _adder_contexts[key]

    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name in _TRAIN_ADDERS_IN_PASSING:
            patch.setattr(Certifier, "enumerate", sharing)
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
