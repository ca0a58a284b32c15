import pytest

from rulebound import RuleboundWarning
from rulebound.sweeps.sweep import _write_table


def test_only_an_edited_table_is_kept(tmp_path):
    path = tmp_path / "results.csv"
    _write_table(path, "first")
    _write_table(path, "second")
    path.write_text("second, with a note")
    with pytest.warns(RuleboundWarning, match="kept as"):
        _write_table(path, "third")
    assert {one.read_text() for one in tmp_path.glob("*.csv")} == {"second, with a note", "third"}
