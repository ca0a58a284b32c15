from pathlib import Path
from typing import Annotated, Any

import typer

import rulebound
from rulebound.cli.options import AsJson, OverwritePage, Revision, Subfolder
from rulebound.cli.output import say, say_json, say_table
from rulebound.errors import UnsafeRepairError, quote

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A folder, or a name on the Hugging Face hub.")]
_SHOWN = 20  # rows of a table, so that it fits a screen; --json has more
_MEASURES = ("cosine", "centred_cosine", "spread_ratio", "norm")


def audit(
    model: Model,
    ids: Annotated[str | None, typer.Option(help="Also measure these rows, as in 5,7-16.")] = None,
    data: Annotated[Path | None, typer.Option(help="Count the flagged tokens in this text file.")] = None,
    out: Annotated[Path | None, typer.Option(help="Also write an HTML page.")] = None,
    overwrite: OverwritePage = False,
    as_json: AsJson = False,
    revision: Revision = None,
    subfolder: Subfolder = "",
) -> None:
    """Find the embedding rows of a pretrained model that have collapsed onto each other."""
    result = rulebound.audit(
        model, ids=ids, data=data, out=out, overwrite=overwrite, revision=revision, subfolder=subfolder
    )
    if as_json:
        say_json(result)
        return
    for side, matrix in result["matrices"].items():
        say(f"{side} rows: {matrix['tensor']}, {matrix['shape'][0]:,} x {matrix['shape'][1]:,}, {matrix['dtype']}")
        sets = {"used": {**matrix["used"], "ids": ""}, **matrix["sets"]}
        rows = ([name, one["count"], *map(one.get, _MEASURES), _cut(one["ids"])] for name, one in sets.items())
        say_table(["set", "rows", *_MEASURES, "ids"], rows)
        say("")
    flagged = set(result["flagged"])
    caution = " That does not mean unused." if flagged else ""
    say(f"{len(flagged):,} of {result['rows']:,} rows are flagged.{caution} The most suspect:")
    rows = ([row, *_token(result, row), "yes" if row in flagged else "no"] for row in result["ranked"][:_SHOWN])
    say_table(["id", "token", "distance", "flagged"], rows)
    if (counted := result["data"]) is not None:
        say(f"\n{data}: {counted['flagged_tokens']:,} of its {counted['tokens']:,} tokens are flagged.")
        if met := list(counted["counts"].items())[:_SHOWN]:
            say_table(["id", "token", "count"], ([row, _token(result, row)[0], count] for row, count in met))


def _token(result: dict[str, Any], row: int | str) -> tuple[str | None, float]:
    token = result["tokens"][str(row)]
    return None if token["text"] is None else quote(token["text"], 60), token["score"]


def _cut(ids: str) -> str:
    return ids if len(ids) <= 40 else f"{ids[:40].rpartition(',')[0]},..."


def repair(
    model: Model,
    ids: Annotated[str, typer.Option(help="The rows to draw anew, as in 5,7-16.")],
    out: Annotated[Path, typer.Option(help="A new folder for the repaired model.")],
    text: Annotated[Path | None, typer.Option(help="Ordinary text to calibrate on and to measure the effect.")] = None,
    tolerance: Annotated[float, typer.Option(help="The most probability that may move at any position.")] = 1e-3,
    seed: Annotated[int, typer.Option(help="Decides the new rows.")] = 0,
    as_json: AsJson = False,
    revision: Revision = None,
    subfolder: Subfolder = "",
) -> None:
    """Write a copy of a model in which the named rows are spread out again."""
    try:
        result = rulebound.repair(
            model, ids=ids, out=out, text=text, tolerance=tolerance, seed=seed, revision=revision, subfolder=subfolder
        )
    except UnsafeRepairError as error:
        if as_json:
            say_json({"model": model, "out": None, **error.effect})
        else:
            say(f"Refused. {error}")
        raise typer.Exit(1) from None
    if as_json:
        say_json(result)
        return
    say(
        f"Wrote {out}, with {len(result['ids']):,} new rows. At {result['positions']:,} held-out positions at most "
        f"{result['max_total_variation']:.2g} of the probability moved, and {result['changed_predictions']} greedy "
        f"predictions changed."
    )
