"""SimpleLogic's files: one JSON array of problems with labels, whatever the extension."""

import json
from pathlib import Path

from rulebound.errors import RuleboundError
from rulebound.example_files.json_objects import read_records
from rulebound.files import read_text
from rulebound.structure.example import Example

_MAX_BYTES = 256 * 2**20  # a file is parsed in memory whole


def read_problems(path: Path) -> dict[str, Example] | None:
    """Problems by their place, from an array or from objects in a row. None if the file holds other records."""
    if path.suffix.lower() in (".xlsx", ".ods"):
        return None
    text = read_text(path, _MAX_BYTES)
    if not text.lstrip().startswith(("[", "{")) or '"rules"' not in text.replace('\\"rules', ""):
        return None
    records = read_records(text, str(path))
    for place, record in records.items():
        if not isinstance(record, dict) or record.get("label") not in (0, 1):
            raise RuleboundError(f"{path}, {place}: expected an object with rules, facts, query and a label of 0 or 1.")
    return {place: Example(json.dumps(record), str(int(record["label"]))) for place, record in records.items()}
