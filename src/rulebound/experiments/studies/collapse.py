"""Collapse in published checkpoints, what `add_symbols` gains there, and how soon fine-tuning recovers from it."""

from functools import partial
from random import Random
from typing import Any

import torch

from rulebound.blocks import Table
from rulebound.errors import UnsafeRepairError
from rulebound.experiments.claim import THREE_SEEDS, Options
from rulebound.experiments.studies.recovery import ordinary_words, recovery
from rulebound.pretrained.auditing import audit_model
from rulebound.pretrained.new_symbols import add_symbols
from rulebound.pretrained.sources import Source, load_model, load_tokenizer, quietly
from rulebound.sweeps.workers import run_all
from rulebound.training.devices import threads

_GPT2, _SMOL, _PYTHIA = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m"
_KNOWN = {
    _GPT2: ("bytes illegal in UTF-8", "124,125,177-187"),
    _SMOL: ("special tokens", "5,7-16"),
    "google-bert/bert-base-uncased": ("[unusedN]", "1-99,104-998"),
    "google/flan-t5-small": ("padding rows", "32100-32127"),
    _PYTHIA: ("padding rows", "50277-50303"),
}
_SYMBOLS, _REPEATED, _SEQUENCES = 32, 8, 32  # symbols to choose among, those in a sequence, and the sequences scored


def collapse(options: Options) -> list[Table]:
    seeds = list(options.seeds or THREE_SEEDS)
    recovered = recovery(options)
    copying = run_all(partial(_copying, seeds), [_GPT2, _PYTHIA, _SMOL], options.jobs)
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
        *recovered,
    ]


def _audited(name: str) -> list[list[Any]]:
    title, ids = _KNOWN[name]
    rows = []
    for side, matrix in audit_model(Source(name), ids, None)["matrices"].items():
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
            ordinary = copy_accuracy(model, Random(seed).sample(ordinary_words(tokenizer), _SYMBOLS), seed)
            try:
                ours: float | str = copy_accuracy(model, add_symbols(model, tokenizer, names, seed=seed), seed)
            except UnsafeRepairError:
                ours = "refused"
            torch.manual_seed(seed)
            model.resize_token_embeddings(size)
            model.resize_token_embeddings(size + _SYMBOLS)
            rows.append([name, seed, ordinary, copy_accuracy(model, list(range(size, size + _SYMBOLS)), seed), ours])
    return rows
