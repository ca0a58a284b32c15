import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import rulebound
from rulebound.cli.options import (
    AsJson,
    Assignments,
    Delimiter,
    Device,
    Header,
    InputColumn,
    OutputColumn,
    PluginNames,
    Sheet,
    one_column,
    parse_settings,
)
from rulebound.cli.output import note, say, say_json, say_scores, say_table
from rulebound.errors import NoRuleError
from rulebound.launch import leads


def train(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A task's name, a file of examples, module:Task, or a recipe in a .toml file."
        ),
    ],
    recipe: Annotated[
        str | None,
        typer.Option(help="A recipe from `rulebound tasks`; for a file, template, cursors, vanilla or coupled."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Decides the weights and the data. [default: 0]")] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder. [default: runs/TASK-RECIPE-SEED]")] = None,
    assignments: Assignments = None,
    device: Device = "cpu",
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out, if there is one.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run in --out.")] = False,
    layout: Annotated[Path | None, typer.Option(help="An edited layout.toml, to use instead of finding one.")] = None,
    input_column: InputColumn = None,
    output_column: OutputColumn = None,
    delimiter: Delimiter = None,
    header: Header = None,
    sheet: Sheet = None,
    allow_noise: Annotated[bool, typer.Option("--allow-noise", help="Take a few disputed rows for mistakes.")] = False,
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Leave out malformed inputs.")] = False,
    approximate: Annotated[
        bool, typer.Option("--approximate", help="For a file with no exact rule: train the best model possible.")
    ] = False,
    dev: Annotated[Path | None, typer.Option(help="Examples by which an approximate run stops and calibrates.")] = None,
    plugins: PluginNames = None,
    as_json: AsJson = False,
) -> None:
    """Train a model from random weights, evaluate it and write the run."""
    try:
        run = rulebound.train(
            source,
            recipe=recipe,
            seed=seed,
            out=out,
            settings=parse_settings(assignments),
            device=device,
            resume=resume,
            overwrite=overwrite,
            layout=layout,
            input_column=input_column,
            output_column=one_column(output_column, "--output-column"),
            delimiter=delimiter,
            header=header,
            sheet=sheet,
            allow_noise=allow_noise,
            skip_bad_rows=skip_bad_rows,
            approximate=approximate,
            dev=dev,
            plugins=plugins,
        )
    except NoRuleError as error:
        if leads() and as_json:
            say_json({"run": None, "verdict": "refused", "reason": str(error)})
        elif leads():
            say(f"Verdict: refused. {error}")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        note("Interrupted. Repeat the command with --resume to go on.")
        raise typer.Exit(130) from None
    if not leads():
        return
    if as_json:
        say_json(run.results)
    elif run.results.get("verdict") == "approximate":
        _give_approximation(run.results)
    elif "verdict" in run.results:
        _give_verdict(run.results)
    else:
        _summarise(run.results, certifiable=run.task.machine is not None)
    if run.results.get("verdict", "ok") not in ("ok", "approximate"):
        raise typer.Exit(1)
    if run.results["certificate"]["status"] in ("refuted", "inconclusive"):
        advice = "Raise training.steps or feedback.rounds" if run.rule is None else "`rulebound certify` says why"
        note(f"warning: training ended without a certificate. {advice}.")


def _give_verdict(results: dict[str, Any]) -> None:
    say("\n".join(results["layout"]) + "\n")
    if results["disputes"]:
        rows = results["disputes"]
        say_table(["line", "input", "your output", "the model's"], (list(row.values()) for row in rows))
        say(f"The first {len(rows)}; results.json lists every line.\n" if len(rows) < len(results["disputed"]) else "")
    say(f"Verdict: {results['verdict']}. {results['reason']}")
    say(f"Certificate: {results['certificate']['status']}. {results['certificate']['reason']}")
    has_layout = Path(results["run"], "layout.toml").exists()
    layout = "; edit its layout.toml and pass it back with --layout" if has_layout else ""
    say(f"Run: {results['run']} (see report.html in it{layout})")
    say(f"To see the rule as a table: rulebound explain {shlex.quote(results['run'])}")


def _give_approximation(results: dict[str, Any]) -> None:
    say("\n".join(results["layout"]) + "\n")
    say_scores(results["splits"])
    say(f"\nVerdict: {results['verdict']}. {results['reason']}")
    say(f"Run: {results['run']} (see report.html in it)")


def _summarise(results: dict[str, Any], certifiable: bool) -> None:
    say_scores(results["splits"])
    say(
        f"\nTrained {results['parameters']:,} parameters on {results['examples_seen']:,} examples "
        f"in {results['train_cpu_seconds']:.1f} CPU-seconds."
        if results["steps"]
        else f"\nThe {results['parameters']:,} parameters keep their first values; nothing was trained."
    )
    if feedback := results["feedback"]:
        say(
            f"{feedback['counterexamples_seen']:,} of those examples were short counterexamples from the certificate "
            f"(rounds of feedback: {len(feedback['rounds'])}). The report shows the scores without them."
        )
    for key, value in results["analysis"].items():
        if isinstance(value, float):
            say(f"{key.replace('_', ' ').capitalize()}: {value:.4g}")
    if certifiable:
        say(f"Certificate: {results['certificate']['status']}. {results['certificate']['reason']}")
    say(f"Run: {results['run']} (see report.html in it)")
