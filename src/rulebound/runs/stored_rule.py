"""A run's rule in `evidence.safetensors`: its tensors, with its kind and its JSON among the metadata."""

import json
from pathlib import Path

import safetensors.torch

from rulebound.files import parse_json
from rulebound.nn.transformer import Transformer
from rulebound.nn.weights import read_tensors, with_checksum
from rulebound.rules.registry import kind_named
from rulebound.rules.shared.rule import Rule, Stored
from rulebound.runs import legacy
from rulebound.tasks.task import Task


def rule_bytes(rule: Rule) -> bytes:
    stored = rule.save()
    metadata = {"kind": rule.kind, "content": json.dumps(stored.content, ensure_ascii=False, separators=(",", ":"))}
    return with_checksum(safetensors.torch.save(stored.tensors, metadata))


def read_rule(path: Path, task: Task, model: Transformer) -> Rule:
    tensors, metadata = read_tensors(path)
    if "kind" not in metadata:
        metadata = legacy.with_kind(metadata)
    stored = Stored(parse_json(metadata.get("content", ""), str(path)), tensors, path)
    return kind_named(metadata["kind"], str(path)).load(stored, task, model)
