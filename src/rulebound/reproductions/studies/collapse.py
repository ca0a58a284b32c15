"""Collapse in published checkpoints, what `add_symbols` gains there, and how soon fine-tuning recovers from it."""

import copy
from functools import partial
from random import Random
from typing import Any

import torch

from rulebound.analysis.evaluation import draw_split
from rulebound.errors import UnsafeRepairError
from rulebound.pretrained.auditing import audit_model
from rulebound.pretrained.sources import Source, load_model, load_tokenizer, quietly
from rulebound.pretrained.spreading import add_symbols, spread_rows
from rulebound.reporting.table import Table
from rulebound.reproductions.claim import THREE_SEEDS, Options
from rulebound.runs.folder import Config
from rulebound.runs.run import Run
from rulebound.runs.train_run import train_run
from rulebound.sweeps.workers import run_all
from rulebound.tasks.logic.tasks import Chains
from rulebound.training.devices import threads
from rulebound.training.optimiser import Optimiser
from rulebound.training.recipe import bundled_recipe

_GPT2, _SMOL, _PYTHIA = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m"
_KNOWN = {
    _GPT2: ("bytes illegal in UTF-8", "124,125,177-187"),
    _SMOL: ("special tokens", "5,7-16"),
    "google-bert/bert-base-uncased": ("[unusedN]", "1-99,104-998"),
    "google/flan-t5-small": ("padding rows", "32100-32127"),
    _PYTHIA: ("padding rows", "50277-50303"),
}
_SYMBOLS, _REPEATED, _SEQUENCES = 32, 8, 32
_TARGET, _MAX_STEPS, _CHECK_EVERY = 0.9, 300, 20


def collapse(options: Options) -> list[Table]:
    seeds = list(options.seeds or THREE_SEEDS)
    copying = run_all(partial(_copying, seeds), [_GPT2, _PYTHIA, _SMOL], options.jobs)
    recovery = run_all(partial(_recovery, options), seeds, options.jobs)
    return [
        Table(
            "Rows that pretraining never showed",
            ("model", "matrix", "rows", "cosine", "cosine of used rows", "centred cosine", "spread ratio", "flagged"),
            [row for name in _KNOWN for row in _audited(name)],
        ),
        Table(
            f"Zero-shot copying among {_SYMBOLS} added symbols",
            ("model", "seed", "ordinary words", "transformers' default", "add_symbols"),
            [row for rows in copying for row in rows],
        ),
        Table(
            f"Steps of fine-tuning until {_TARGET:.0%} of the proofs in held-out names are valid",
            ("seed", "rows", "before", "steps", "at the end"),
            [row for rows in recovery for row in rows],
            f"Plain models of the task chains, checked every {_CHECK_EVERY} steps. No figure means over {_MAX_STEPS}.",
        ),
    ]


def _audited(name: str) -> list[list[Any]]:
    title, ids = _KNOWN[name]
    rows = []
    for side, matrix in audit_model(name, ids, None)["matrices"].items():
        own = matrix["sets"]["named"]
        figures = (own["cosine"], matrix["used"]["cosine"], own["centred_cosine"], own["spread_ratio"])
        rows.append([name, side, title, *figures, len(matrix["flagged"])])
    return rows


@torch.no_grad()
def copy_accuracy(model: Any, ids: list[int], seed: int, count: int = _SEQUENCES) -> float:
    """How often the second pass of a repeated sequence is continued rightly, choosing among `ids`."""
    random, among = Random(seed), torch.tensor(ids)
    picks = torch.tensor([random.sample(range(len(ids)), _REPEATED) * 2 for _ in range(count)])
    tokens = among[picks[:, :-1]]
    hidden = model.base_model(input_ids=tokens, attention_mask=torch.ones_like(tokens)).last_hidden_state
    logits = hidden[:, _REPEATED:] @ model.get_output_embeddings().weight[among].T
    return float((logits.argmax(-1) == picks[:, _REPEATED + 1 :]).float().mean())


def _copying(seeds: list[int], name: str) -> list[list[Any]]:
    source, rows = Source(name), []
    names = [f"<symbol{number}>" for number in range(_SYMBOLS)]
    with threads(1), quietly(), torch.random.fork_rng(devices=[]):
        for seed in seeds:
            model, tokenizer = load_model(source), load_tokenizer(source)
            size = len(tokenizer)
            words = [
                row
                for row in range(1000, 10_000)
                if (text := tokenizer.decode([row]))[1:].isalpha() > text[0].isalpha()
            ]
            ordinary = copy_accuracy(model, Random(seed).sample(words, _SYMBOLS), seed)
            try:
                ours: float | str = copy_accuracy(model, add_symbols(model, tokenizer, names, seed=seed), seed)
            except UnsafeRepairError:
                ours = "refused"
            torch.manual_seed(seed)
            model.resize_token_embeddings(size)
            model.resize_token_embeddings(size + _SYMBOLS)
            rows.append([name, seed, ordinary, copy_accuracy(model, list(range(size, size + _SYMBOLS)), seed), ours])
    return rows


def _recovery(options: Options, seed: int) -> list[list[Any]]:
    """The same weights on the same batches, with only the held-out rows changed."""
    recipe = bundled_recipe("chains", "plain").updated(options.settings)
    run = train_run(Config.new(recipe, seed), options.folder / f"chains-{seed}", device=options.device, resume=True)
    tables, seen, unseen = run.task.symbol_rows(run.model)
    rows = tables["input"].weight.detach()
    used = rows[seen.start : seen.stop]
    starts = {
        "collapsed": rows[unseen.start : unseen.stop],
        "repaired": spread_rows(used, len(unseen), torch.Generator().manual_seed(seed)),
        "ordinary": used[: len(unseen)],
    }
    with threads(1):
        return [[seed, name, *_fine_tune(run, start)] for name, start in starts.items()]


def _fine_tune(run: Run, start: torch.Tensor) -> tuple[float, int | None, float]:
    task, model = Chains(run.task.settings), copy.deepcopy(run.model)
    tables, seen, unseen = task.symbol_rows(model)
    rows = tables["input"].weight.data
    if torch.equal(start, rows[seen.start :][: len(unseen)]):
        # Ordinary rows change places with the held-out ones, since two equal rows could not be told apart.
        rows[seen.start :][: len(unseen)] = rows[unseen.start : unseen.stop]
    rows[unseen.start : unseen.stop] = start
    rates = {"training.learning_rate": 1e-3, "training.embedding_rate": 1e-3, "training.gate_rate": 1e-3}
    optimiser = Optimiser(model, bundled_recipe("chains", "plain").updated(rates).training)
    tests = draw_split(next(split for split in task.splits([]) if split.name == "all-unseen"), 100, 0)
    scores = []
    for step in range(_MAX_STEPS + 1):
        if step % _CHECK_EVERY == 0:
            scores.append(task.score(model, tests)["valid_proofs"])
            if scores[-1] >= _TARGET:
                return scores[0], step, scores[-1]
        batch = task.batch(task.named("all-unseen", task.problems, Random(f"tune/{run.seed}/{step}"), 32))
        optimiser.step(task.loss(model, batch), 1.0)
    return scores[0], None, scores[-1]
