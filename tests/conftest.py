import gc
import io
import os
import shutil
import sys
from typing import NamedTuple

import filelock
import pytest
import shape_checks
import torch
from hypothesis import HealthCheck, settings

import rulebound
from rulebound.certificate.columns import ColumnProof
from rulebound.cli.main import main
from rulebound.decoding.contexts import why_no_contexts
from rulebound.rules.cursors.kind import CursorKind
from rulebound.rules.template.rule import TemplateRule
from rulebound.tasks.arithmetic.addition import Addition

os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that tests start
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


# Files that take long for their number of tests. They start first, so that the workers end together.
_SLOW = {
    *("test_certificate", "test_compiling", "test_decoding", "test_discovery", "test_docs", "test_doubts"),
    *("test_export", "test_fast_paths", "test_logic", "test_nothing_lost", "test_plugins", "test_random_tasks"),
    *("test_ranks", "test_runs", "test_sweeps", "test_audit", "test_certificate_trust", "test_cli", "test_approximate"),
    *("test_peft", "test_on_device", "test_stack", "test_machines", "test_installed", "test_further"),
    *("test_cursors", "test_compare"),
}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in _SLOW)
    # Or the garbage collector would keep walking through everything that torch and transformers have imported.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="module", autouse=True)
def _freeze_garbage():
    """Again for what has been imported since. A Trainer of transformers collects garbage in every run."""
    gc.freeze()


def pytest_runtest_call():
    shape_checks.calls.clear()


_TRAIN_ADDERS_IN_PASSING = {"cli", "nn", "reporting", "runs", "sweeps", "training"}
_adder_contexts = {}


@pytest.fixture(scope="module", autouse=True)
def _share_adder_contexts(request):
    """Every run ends with a certificate, and enumerating an adder's contexts takes seconds.

    So tests of other things share them among plain adders with equal settings, which decide the sampler. Tests in
    all other folders, those of the certificate above all, meet the certifier as it is.
    """
    enumerate_anew = ColumnProof.cases

    def sharing(self, model, limit):
        task = self.task
        if type(task) is not Addition or why_no_contexts(model) or any(map(callable, vars(task).values())):
            return enumerate_anew(self, model, limit)
        sampler = (task.settings, Addition.sample, Addition.draw)
        gates = model.prior.open.any(1).numpy().tobytes()
        key = (sampler, task.layout, task.machine, limit, model.prior.relations, gates)
        if key not in _adder_contexts:
            _adder_contexts[key] = enumerate_anew(self, model, limit)
        return _adder_contexts[key]

    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name in _TRAIN_ADDERS_IN_PASSING:
            patch.setattr(ColumnProof, "cases", sharing)
        yield


@pytest.fixture(scope="module", autouse=True)
def _refuse_without_trying_cursors(request):
    """Each file that counting refuses would cost seconds more. The tests of cursors cover that step."""
    with pytest.MonkeyPatch.context() as patch:
        if "cursors" not in request.path.stem:
            patch.setattr(CursorKind, "find", classmethod(lambda cls, request: None))
        yield


@pytest.fixture
def without_templates(monkeypatch):
    monkeypatch.setattr(TemplateRule, "find", classmethod(lambda cls, request: None))


@pytest.fixture(scope="session")
def adder_folder(tmp_path_factory):
    """The default recipe, trained once for all workers. Tests that change it take `adder_copy`."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    quick = {"evaluation.lengths": [10, 100], "evaluation.count": 20}
    with filelock.FileLock(shared / "adder.lock"):
        trained = rulebound.train("addition", out=shared / "adder", settings=quick, resume=True).path
        return shutil.copytree(trained, tmp_path_factory.mktemp("adder"), dirs_exist_ok=True)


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
