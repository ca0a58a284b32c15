"""The methods that `compare` sets side by side, each as a recipe that differs from the others in nothing else."""

from collections.abc import Mapping, Sequence
from typing import Any

from rulebound.errors import RuleboundError, quote
from rulebound.files import read_toml
from rulebound.nn.attention import ATTENTIONS
from rulebound.nn.cursor_prior import KIND as CURSORS
from rulebound.nn.positions.schemes import SCHEMES
from rulebound.settings import suggest
from rulebound.tasks.abilities import InColumns
from rulebound.tasks.registry import task_type
from rulebound.tasks.task import Task
from rulebound.training.build_model import build_model
from rulebound.training.feasibility import check_evaluation, check_model
from rulebound.training.recipe import BUNDLED, Recipe, bundled_recipe, flatten, read_recipe

USUAL_METHODS = ("rope", "alibi", "stick-breaking", "forget-gate", "lstm")
RATES = (1.0, 0.3)
"""The factors on all learning rates that each method is tried with."""

_BASE_RATES = {"training.muon_rate": 0.015, "training.learning_rate": 0.005, "training.embedding_rate": 0.03}
_STRETCHES = (1, 1.5, 2, 4)  # the test lengths, as multiples of the training length
_CURSOR_ATTEMPTS = 4  # which take about as long as another method's trials


def base_recipe(task: str, settings: Mapping[str, Any]) -> Recipe:
    """What all methods share."""
    kind = task_type(task)
    own = {key: value for key, value in flatten(kind.recipe).items() if key.startswith(("data.", "evaluation."))}
    sizes = read_toml(BUNDLED / "compare" / "sizes.toml", "list").get(task, {})
    recipe = read_recipe(BUNDLED / "compare" / "default.toml", task).updated(_BASE_RATES | own).updated(sizes)
    recipe = recipe.updated(settings)
    if not recipe.make_task().has_token_loss() or "max_length" not in recipe.data:
        raise RuleboundError(
            f"compare needs a task that writes its answers token by token at any length; {task} does not."
        )
    if fixed := {"model.attention", "positions.scheme"}.intersection(flatten(settings)):
        raise RuleboundError(f"--set: each method has its own {min(fixed)}. For both, write --method ATTENTION+SCHEME.")
    if "evaluation.lengths" in own | flatten(settings):
        return recipe
    lengths = dict.fromkeys(round(stretch * recipe.data["max_length"]) for stretch in _STRETCHES)
    return recipe.updated({"evaluation.lengths": list(lengths)})


def trials_of(method: str, base: Recipe, settings: Mapping[str, Any]) -> list[Recipe]:
    """The method's recipe at each rate. Whatever training would refuse is refused here, before any has begun."""
    try:
        if method == CURSORS:
            own = {key: value for key, value in flatten(settings).items() if key.startswith("cursors.")}
            recipe = bundled_recipe(base.task, CURSORS).updated({"cursors.attempts": _CURSOR_ATTEMPTS} | own)
            trials = [recipe.model_copy(update={"data": base.data, "evaluation": base.evaluation})]
        else:
            recipe = base.updated(_parts_of(method)).updated(settings)
            rates = {key: recipe.flattened()[key] for key in _BASE_RATES}
            trials = [recipe.updated({key: round(factor * rate, 9) for key, rate in rates.items()}) for factor in RATES]
            recipe = recipe.completed()
            model = build_model(recipe, task := recipe.make_task(), 0)
            check_model(model, task)
            check_evaluation(model, task, recipe)
    except RuleboundError as error:
        raise RuleboundError(f"--method {method}: {error}") from None
    named = {"name": method, "description": f"Given {given(trials[0])}."}
    return [trial.model_copy(update=named) for trial in trials]


def _parts_of(method: str) -> dict[str, str]:
    attention, joined, scheme = method.partition("+")
    if method in SCHEMES:
        attention, scheme = "softmax", method
    elif method in ATTENTIONS:
        attention, scheme = method, ATTENTIONS[method].usual_scheme
    elif not joined:
        names: Sequence[str] = [*SCHEMES, *ATTENTIONS, CURSORS]
        hint = suggest(method, names) or f" Choose from: {', '.join(names)}."
        raise RuleboundError(
            f"no method is named {quote(method)}.{hint} For one of your own, pass its module with --plugin."
        )
    return {"model.attention": attention, "positions.scheme": scheme}


def given(recipe: Recipe) -> str:
    """What a method is told beyond the plain text of its problems."""
    if recipe.training.rule:
        return "plain text, and a lean to start beside marks"
    task, scheme = recipe.completed().make_task(), recipe.positions.kind
    told = _of_format(task)
    if scheme.reads_levels or scheme.hinted:
        told.append("which tokens belong together")
    if recipe.prior.enabled:
        told.append("relations")
    return ", ".join(told) or "plain text"


def _of_format(task: Task) -> list[str]:
    if not isinstance(task, InColumns):
        return [] if getattr(task.layout, "kind", "") == "text" else ["the task's own format"]
    format = task.column_layout().format
    told = {
        "padded fields": any(field.pad is not None for field in format.fields),
        "a reversed answer": format.answer.direction == "right-to-left",
        "a scratchpad": format.answer.scratchpad,
    }
    return [what for what, holds in told.items() if holds]
