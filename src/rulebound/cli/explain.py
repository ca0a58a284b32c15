import rulebound
from rulebound.cli.options import AsJson, PluginNames, RunPath, TaskName
from rulebound.cli.output import say, say_json, say_table

_LINES_OF_A_TABLE, _SAMPLE = 60, 20  # a table that is longer than about a screen shows only a sample of its rows
_LINES_OF_ALL_TABLES = 80  # after so many, further tables are left to --json


def explain(run: RunPath, task: TaskName = None, plugins: PluginNames = None, as_json: AsJson = False) -> None:
    """Show the rule that was found in a file, in words and as a table."""
    result = rulebound.explain(run, task=task, plugins=plugins)
    if as_json:
        say_json(result)
        return
    say("\n".join(result["words"]))
    if result.get("contexts", ()) is None:
        say("This run has no record of its rows, and so no table. Train it again to get one.")
    notes: dict[str, None] = {}
    lines = 0
    for number, table in enumerate(result["tables"]):
        if lines >= _LINES_OF_ALL_TABLES:
            say(f"\n{len(result['tables']) - number} more tables are left out; --json has them.")
            break
        rows = table["rows"][: _SAMPLE if len(table["rows"]) > _LINES_OF_A_TABLE else None]
        say(f"\n{table['title']}")
        say_table(table["columns"], rows)
        if len(rows) < len(table["rows"]):
            say(f"The first {len(rows)} of {len(table['rows']):,} lines; --json has them all.")
        lines += len(rows) + 4
        notes |= dict.fromkeys(filter(None, table["note"].removesuffix(".").split(". ")))
    if notes:
        say(f"\n{'. '.join(notes)}.")
    if "program" in result:
        say(f"\nThe program, which is also the run's template.psl:\n\n{result['program']}")
    if result["verdict"] is None:
        say(f"\nCertificate: {result['certificate']}.")
        return
    say(f"\nVerdict: {result['verdict']}. {result['reason']}")
    if result["changed"]:
        say("The weights or their structure changed since that verdict, so the model may not follow this rule.")
    elif result["verdict"] != "approximate":
        say(f"Certificate: {result['certificate']}. Only your {result['rows']:,} rows vouch for the rule itself.")
