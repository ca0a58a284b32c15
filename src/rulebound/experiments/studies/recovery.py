"""A pretrained model learns proofs whose names are collapsed rows, the same rows repaired, or ordinary words."""

from functools import partial
from random import Random
from statistics import median
from typing import Any

from torch import Tensor

from rulebound.blocks import Table
from rulebound.errors import RuleboundError
from rulebound.experiments.claim import Options
from rulebound.experiments.studies.fine_tuning import FineTuning, fine_tune, keep_tokens, measure_arms
from rulebound.pretrained.greedy import write_greedily
from rulebound.pretrained.sources import Source, load_model, load_tokenizer
from rulebound.pretrained.spreading import Trial
from rulebound.structure.coordinates import NO_TARGET
from rulebound.tasks.bases.padding import flush_right
from rulebound.tasks.logic.checker import first_fault
from rulebound.tasks.logic.problems import Problem
from rulebound.tasks.logic.samplers import chain
from rulebound.training.devices import find_device

_PLAN = {"model": "EleutherAI/pythia-31m", "steps": 300, "batch_size": 16, "learning_rate": 3e-4}
_ARMS = ("collapsed", "repaired", "ordinary")
_NAMES, _IN_A_PROBLEM = 24, 8  # Pythia has 27 rows without a token; and the names in one chain
_LONGEST_PROOF = 8  # tokens that the model may write
_WORDS = (",", "?", ":", " yes", " no")
_NEXT, _QUERY, _FACT, _YES, _NO = range(_NAMES, _NAMES + len(_WORDS))
_TARGET, _CHECKS = 0.9, 15  # the paper's share of valid proofs, and how often a run is scored


def recovery(options: Options) -> list[Table]:
    plan = FineTuning.parse(_PLAN | dict(options.settings), "--set")
    curves = measure_arms(partial(_curve, plan, options), _ARMS, options, "recovery-")
    reached = {job: next((step for step, score in own if score >= _TARGET), None) for job, own in curves.items()}
    rows = [[arm, seed, reached[arm, seed], curves[arm, seed][-1][1]] for arm, seed in curves]
    title = f"Steps of fine-tuning {plan.model} until {_TARGET:.0%} of its proofs are valid"
    drawn = {arm: [curves[job] for job in curves if job[0] == arm] for arm in _ARMS}
    return [Table(title, ("names", "seed", "steps", "valid at the end"), rows, _verdict(reached, plan), drawn)]


def _verdict(reached: dict[tuple[str, int], int | None], plan: FineTuning) -> str:
    """A claim holds if it does on every seed."""
    seeds = dict.fromkeys(seed for _, seed in reached)
    steps = {job: float("inf") if step is None else step for job, step in reached.items()}

    def held(arm: str) -> str:
        count = sum(steps[arm, seed] < steps["collapsed", seed] for seed in seeds)
        return f"{'held' if count == len(seeds) else 'did not hold'} ({count} of {len(seeds)} seeds)"

    medians = {arm: median(steps[arm, seed] for seed in seeds) for arm in _ARMS}
    shown = ", ".join(
        f"{arm} {f'{one:g}' if one <= plan.steps else f'over {plan.steps}'}" for arm, one in medians.items()
    )
    return (
        f"The paper's claim, that ordinary words get there sooner than collapsed rows, {held('ordinary')}. Our own, "
        f"that repaired rows do, {held('repaired')}. Median steps: {shown}. The vocabulary is cut to {_NAMES} names "
        f"and {len(_WORDS)} other tokens."
    )


def _curve(plan: FineTuning, options: Options, arm: str, seed: int) -> list[Any]:
    model = _with_names(plan, arm, seed).to(find_device(options.device))
    tests = _problems(Random("test"), plan.count)
    every = max(1, plan.steps // _CHECKS)
    steps = fine_tune(model, plan, lambda step: _batch(_problems(Random(f"{seed}/{step}"), plan.batch_size)))
    start = [0, _valid(model, tests)]
    return [start, *([step, _valid(model, tests)] for step in steps if step % every == 0 or step == plan.steps)]


def ordinary_words(tokenizer: Any) -> list[int]:
    """Common tokens that are a space and letters."""
    texts = {
        row: tokenizer.decode([row], clean_up_tokenization_spaces=False)
        for row in range(min(1000, len(tokenizer) // 10), min(10_000, len(tokenizer)))
    }
    return [row for row, text in texts.items() if text[:1] == " " and text[1:].isalpha()]


def _with_names(plan: FineTuning, arm: str, seed: int) -> Any:
    """The model over the names and `_WORDS` alone. Collapsed rows are those that pad its matrix beyond the tokens."""
    source = Source(plan.model)
    model, tokenizer = load_model(source, causal=True), load_tokenizer(source)
    names = list(range(len(tokenizer), len(model.get_input_embeddings().weight)))[:_NAMES]
    marks = [tokenizer.encode(word, add_special_tokens=False)[-1] for word in _WORDS]
    words = [row for row in ordinary_words(tokenizer) if row not in marks]
    if min(len(names), len(words)) < _NAMES:
        raise RuleboundError(f"{plan.model}: this study needs {_NAMES} rows without a token, and as many words.")
    if arm == "repaired":
        Trial(model, tokenizer, None, tolerance=1).respread(names, len(tokenizer), seed)
    keep_tokens(model, [*(Random(seed).sample(words, _NAMES) if arm == "ordinary" else names), *marks])
    return model


def _problems(random: Random, count: int) -> list[tuple[Problem, list[int]]]:
    """Chains, each with the token of each of its names."""
    return [(chain(random), random.sample(range(_NAMES), _IN_A_PROBLEM)) for _ in range(count)]


def _prompt(problem: Problem, names: list[int]) -> list[int]:
    """`a b, b c, ... ? c : a` stands for the rules that a gives b and b gives c, the query c and the fact a."""
    rules = [token for (before,), after in problem.rules for token in (names[before], names[after], _NEXT)]
    return [*rules, _QUERY, names[problem.query], _FACT, *(names[fact] for fact in problem.facts)]


def _batch(problems: list[tuple[Problem, list[int]]]) -> dict[str, Tensor]:
    rows, labels = [], []
    for problem, names in problems:
        prompt, (steps, label) = _prompt(problem, names), problem.trace()
        proof = [*(names[step] for step in steps), _YES if label else _NO]
        rows.append(prompt + proof)
        labels.append([NO_TARGET] * len(prompt) + proof)
    tokens = flush_right(rows, -1)
    return {"input_ids": tokens.clamp(min=0), "attention_mask": tokens >= 0, "labels": flush_right(labels, NO_TARGET)}


def _valid(model: Any, tests: list[tuple[Problem, list[int]]]) -> float:
    proofs = write_greedily(model, [_prompt(*test) for test in tests], _LONGEST_PROOF, lambda _, row: row[-1] >= _NAMES)
    faults = [
        first_fault(problem.text(list(map(str, names))), list(map(str, steps)), {_YES: True, _NO: False}.get(last))
        for (problem, names), (*steps, last) in zip(tests, proofs, strict=True)
    ]
    return faults.count(None) / len(tests)
