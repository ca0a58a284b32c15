import os
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import typer

import rulebound
from rulebound.cli.options import AsJson, Assignments, Device, PluginNames, Stack, parse_settings
from rulebound.cli.output import say, say_json, say_table
from rulebound.experiments.claim import Claim
from rulebound.experiments.claims.registry import CLAIMS


def reproduce(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Without one, list them.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Use the paper's size.")] = False,
    seeds: Annotated[list[int] | None, typer.Option("--seed", help="Use this seed instead; repeatable.")] = None,
    out: Annotated[Path | None, typer.Option(help="The runs' folder. [default: runs/reproduce-NAME]")] = None,
    assignments: Assignments = None,
    device: Device = "cpu",
    jobs: Annotated[int | None, typer.Option(help="How many runs to train at once. [default: 1; chomsky: 2]")] = None,
    stack: Stack = 1,
    slurm: Annotated[Path | None, typer.Option(help="Submit the runs, with this TOML file's table slurm.")] = None,
    data: Annotated[Path | None, typer.Option(help="For pronunciation: the folder of the shared task's data.")] = None,
    plugins: PluginNames = None,
    as_json: AsJson = False,
) -> None:
    """Run a claim's arms over seeds; print published beside measured."""
    if name is None:
        listing = {known: claim.description for known, claim in CLAIMS.items()}
        if as_json:
            say_json(listing)
        else:
            say_table(["name", "description"], listing.items())
        return
    settings = parse_settings(assignments)
    if jobs is None:
        jobs = min(CLAIMS[name].jobs, os.cpu_count() or 1) if name in CLAIMS else 1
    result = rulebound.reproduce(
        name,
        full=full,
        seeds=seeds,
        out=out,
        settings=settings,
        device=device,
        jobs=jobs,
        stack=stack,
        slurm=slurm,
        data=data,
        plugins=plugins,
    )
    if as_json:
        say_json(result)
        return
    say("Published" if result["published"] else "No published figure to compare with.")
    for entry in result["published"]:
        say(f"  {entry['figure']} ({entry['source']})")
    say("\nMeasured")
    if result["arms"]:
        _say_arms(result["arms"], result["programs"], CLAIMS[name])
    for table in result["tables"]:
        say(f"\n{table['title']}")
        say_table(table["columns"], table["rows"])
        if table["note"]:
            say(table["note"])
    for arm, summary in result["arms"].items():
        if not summary["fitted"]:
            say(f"{arm} did not fit its training data, so it does not count as beaten.")
    say(f"\nReport: {result['report']}")


def _noted(run: dict[str, Any], key: str) -> Any:
    return run["logged"].get(key, run["analysis"].get(key))


def _say_arms(arms: dict[str, Any], programs: dict[str, Any], claim: Claim) -> None:
    splits = [split for split in claim.splits if any(split in arm["median"] for arm in arms.values())]

    def scores(by_split: dict[str, dict[str, float]]) -> list[float | None]:
        return [next(iter(by_split[split].values())) if split in by_split else None for split in splits]

    rows: list[list[object]] = [
        [f"program {name}", None, *scores(program["splits"]), None, None] for name, program in programs.items()
    ]
    for name, arm in arms.items():
        for run in arm["runs"]:
            status = run["certificate"]["status"] + (" after feedback" if run["feedback"] else "")
            logged = [_noted(run, key) for key in claim.logged]
            rows.append([name, run["seed"], *scores(run["splits"]), *logged, run["train_cpu_seconds"], status])
        logs = [[value for run in arm["runs"] if (value := _noted(run, key)) is not None] for key in claim.logged]
        medians = [*scores(arm["median"]), *(median(values) if values else None for values in logs)]
        if len(arm["runs"]) > 1:
            rows.append([name, "median", *medians, arm["median_train_cpu_seconds"], None])
    say_table(["arm", "seed", *splits, *claim.logged, "CPU s", "certificate"], rows)
