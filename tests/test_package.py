import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest
from helpers import ROOT

import rulebound
from rulebound.experiments.claims.registry import CLAIMS
from rulebound.experiments.runner import find_study


def test_packages_import_only_from_the_floors_below():
    result = subprocess.run([Path(sys.executable).parent / "lint-imports", "--no-cache"], cwd=ROOT, capture_output=True)
    assert result.returncode == 0, result.stdout.decode()


def test_there_is_no_import_cycle_even_through_a_function():
    graph = grimp.build_graph("rulebound", cache_dir=None)
    assert graph.direct_import_exists(importer="rulebound.api", imported="rulebound.reporting.page")  # in a function
    TopologicalSorter({module: graph.find_modules_directly_imported_by(module) for module in graph.modules}).prepare()


def test_every_public_name_loads_and_none_is_a_module():
    for name in rulebound.__all__:
        assert not isinstance(getattr(rulebound, name), type(sys))


def test_every_claim_measures_something_and_every_study_is_found():
    pytest.importorskip("transformers")
    assert all(claim.arms or claim.study for claim in CLAIMS.values())
    assert all(callable(find_study(claim.study)) for claim in CLAIMS.values() if claim.study)
