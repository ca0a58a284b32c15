"""What `reproduce` can run: each claim of claims.toml, with the published figures and our arms."""

from pathlib import Path
from typing import Any

from rulebound.experiments.claim import Claim
from rulebound.experiments.claims import coupling, masks, symbols
from rulebound.files import read_toml

_HERE = Path(__file__).parent
_PUBLISHED = read_toml(_HERE / "published.toml", "list")["published"]
_ARMS = coupling.ARMS | masks.ARMS | symbols.ARMS
_FULL_ARMS = coupling.FULL_ARMS | masks.FULL_ARMS | symbols.FULL_ARMS


def _claim(name: str, fields: dict[str, Any]) -> Claim:
    published = [(figure, one["source"]) for one in _PUBLISHED if name in one["claims"] for figure in one["figures"]]
    return Claim(**fields, arms=_ARMS.get(name, {}), full_arms=_FULL_ARMS.get(name, {}), published=published)


CLAIMS = {name: _claim(name, fields) for name, fields in read_toml(_HERE / "claims.toml", "list").items()}
