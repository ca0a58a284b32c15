"""Each kind of rule, in each format, still gives what it gave in the release that stored it."""

import hashlib
import json

import pytest
from helpers import ROOT

import rulebound

FOLDERS = sorted(path.parent for path in (ROOT / "tests" / "stored").glob("run-*/expected.json"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_rule_keeps_its_answers_doubts_certificate_and_explanation(folder):
    run, expected = rulebound.load(folder), json.loads((folder / "expected.json").read_text())
    assert list(map(list, run.answers(list(expected["answers"])))) == list(expected["answers"].values())
    assert expected["certificate"].items() <= run.certify().to_dict().items()
    explained = {key: value for key, value in rulebound.explain(run).items() if key != "run"}
    assert hashlib.sha256(json.dumps(explained, sort_keys=True).encode()).hexdigest() == expected["explained_sha256"]
