"""The rule of a run from a file, in words, as tables and as data."""

from dataclasses import asdict
from typing import Any

from rulebound.errors import RuleboundError
from rulebound.reporting.approximate_tables import approximate_tables
from rulebound.reporting.context_groups import context_table
from rulebound.reporting.edge_groups import edge_table, support_of
from rulebound.reporting.table import Table
from rulebound.runs.run import Run
from rulebound.structure.layouts.trace import TraceLayout
from rulebound.structure.transducer import END, OTHER, Edge, Pass, Transducer
from rulebound.structure.window_table import WindowTable
from rulebound.structure.wording import describe_pass, describe_rule


def machine_of(run: Run) -> Transducer | None:
    layout = run.task.layout
    return layout.rule if isinstance(layout, TraceLayout) else None


def rule_in_words(run: Run) -> list[str]:
    rule = machine_of(run)
    return run.results["layout"] if rule is None else describe_rule(rule)


def pass_tables(rule: Transducer) -> dict[int, Table]:
    """The table of each pass that reads the input, by its number from 1."""
    several = len(rule.passes) > 1
    return {
        number: edge_table(one, rule.spaced, f"Pass {number}" if several else "The machine")
        for number, one in enumerate(rule.passes, 1)
        if one.direction != "constant"
    }


def window_tables(window: WindowTable) -> list[Table]:
    """The machine that the rows settled, if they did, and the contexts that they showed."""
    if window.machine is None:
        return [context_table(window)]
    way = window.format.answer.direction.replace("-", " ")
    title = f"The same rule as a machine, which reads the fields' columns from {way}"
    return [edge_table(window.machine, window.format.answer.spaced, title), context_table(window)]


def explain_run(run: Run) -> dict[str, Any]:
    """What `explain --json` prints."""
    if not run.task.from_file:
        raise RuleboundError(
            f"{run.path}: this run learned the task {run.settings['task']}, whose rule is written in code, so there is "
            f"no inferred rule to explain. `rulebound report` shows what its model reads, and `rulebound certify` "
            f"checks it."
        )
    results, rule = run.results, machine_of(run)
    if "verdict" not in results:
        raise RuleboundError(f"{run.path}: results.json has no verdict, though the run is from a file. Train it again.")
    content = {
        **{key: results[key] for key in ("run", "hypothesis", "verdict", "reason", "rows")},
        "certificate": results["certificate"]["status"],
        "changed": run.is_changed,
        "words": rule_in_words(run),
    }
    if not run.task.is_exact:
        return content | {"tables": list(map(asdict, approximate_tables(results["approximation"]))), "passes": []}
    if rule is None:
        return content | _window(run)
    tables = [asdict(table) for table in pass_tables(rule).values()]
    passes = [_pass(one, rule.spaced) for one in rule.passes]
    return content | {"tables": tables, "tape": rule.tape.model_dump(mode="json"), "passes": passes}


def _window(run: Run) -> dict[str, Any]:
    if (window := run.window_table) is None:
        return {"tables": [], "taps": None, "contexts": None, "passes": []}
    return {
        "tables": list(map(asdict, window_tables(window))),
        "taps": window.tap_names,
        "contexts": [{"reads": list(reading), **entry._asdict()} for reading, entry in window.entries.items()],
        "passes": [] if window.machine is None else [_pass(window.machine, window.format.answer.spaced)],
    }


def _pass(one: Pass, spaced: bool) -> dict[str, Any]:
    return {
        "words": describe_pass(one, spaced),
        "direction": one.direction,
        "turned": one.turned,
        "states": one.states,
        "drops": one.drops,
        "store": one.store,
        "edges": [_edge(edge, one.store is not None) for edge in one.edges],
    }


def _edge(edge: Edge, store: bool) -> dict[str, Any]:
    return {
        "state": edge.state,
        "reads": "other" if edge.reads is OTHER else list(edge.reads) or "end",
        "writes": list(edge.writes),
        "target": None if edge.reads == END else edge.target,
        "rows": edge.rows,
        "evidence": support_of(edge),
        **({"top": edge.top, "push": edge.push, "pop": edge.pop} if store else {}),
    }
