import rulebound
from rulebound.cli.options import AsJson
from rulebound.cli.output import say, say_json


def tasks(as_json: AsJson = False) -> None:
    """List the tasks and their recipes."""
    listing = rulebound.list_tasks()
    if as_json:
        say_json(listing)
        return
    for name, task in listing.items():
        say(f"{name}: {task['description']}")
        width = max(map(len, task["recipes"]))
        for recipe, description in task["recipes"].items():
            say(f"  {recipe:{width}}  {description}")
