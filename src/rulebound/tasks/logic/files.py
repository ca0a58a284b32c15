"""SimpleLogic's files: one JSON array of problems with labels, whatever the extension."""

import json
from pathlib import Path

from rulebound.errors import RuleboundError
from rulebound.files import parse_json, read_text, split_lines
from rulebound.tasks.task import Example

_MAX_BYTES = 256 * 2**20


def read_problems(path: Path) -> dict[str, Example] | None:
    """Problems by their place, from an array or from JSON Lines. None if the file holds other records."""
    text = read_text(path, _MAX_BYTES).lstrip()
    if not text.startswith(("[", "{")) or '"rules"' not in text.replace('\\"rules', ""):
        return None
    if text.startswith("["):
        records = {f"problem {number}": one for number, one in enumerate(parse_json(text, str(path)), 1)}
    else:
        lines = {f"line {number}": line for number, line in enumerate(split_lines(text), 1) if line.strip()}
        records = {place: parse_json(line, f"{path}, {place}") for place, line in lines.items()}
    for place, record in records.items():
        if not isinstance(record, dict) or record.get("label") not in (0, 1):
            raise RuleboundError(f"{path}, {place}: expected an object with rules, facts, query and a label of 0 or 1.")
    return {place: Example(json.dumps(record), str(int(record["label"]))) for place, record in records.items()}
