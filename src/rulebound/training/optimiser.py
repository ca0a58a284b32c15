"""Torch's optimisers over a model's kinds of parameter, and the learning-rate schedule."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from rulebound.nn.prior import Prior
from rulebound.nn.symbols import SymbolRows
from rulebound.nn.transformer import Transformer
from rulebound.training.muon import Muon32
from rulebound.training.recipe import TrainingSettings


class Optimiser:
    """AdamW, with Muon on the blocks' matrices if asked for. Gates and norms never decay."""

    def __init__(self, model: Transformer, settings: TrainingSettings) -> None:
        self.parameters = list(model.parameters())
        self.settings = settings
        in_blocks = set(model.blocks.parameters())
        groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
        for_muon = []
        embedding_rate = settings.learning_rate if settings.embedding_rate is None else settings.embedding_rate
        for module in model.modules():
            for name, parameter in module.named_parameters(recurse=False):
                if isinstance(module, Prior) or (name == "null_score" and settings.fast_null):
                    groups[settings.gate_rate, 0.0].append(parameter)
                elif isinstance(module, nn.Embedding):
                    groups[embedding_rate, settings.embedding_decay].append(parameter)
                elif parameter.ndim == 2 and parameter in in_blocks and settings.optimiser != "adam":
                    for_muon.append(parameter)
                else:
                    groups[settings.learning_rate, settings.weight_decay * (parameter.ndim > 1)].append(parameter)
        adam = [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()]
        self.parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(adam, betas=settings.betas, fused=True)]
        if for_muon:
            muon = torch.optim.Muon if settings.optimiser == "muon" else Muon32
            self.parts.append(muon(for_muon, lr=settings.muon_rate, weight_decay=settings.weight_decay, momentum=0.9))
        self._peaks = [(group, group["lr"]) for part in self.parts for group in part.param_groups]

    def step(self, loss: Tensor, rate: float, rows: SymbolRows | None = None) -> None:
        """One update, at `rate` times each group's peak learning rate."""
        for group, peak in self._peaks:
            group["lr"] = peak * rate
        loss.backward()
        if rows is not None:
            rows.before_step()
        nn.utils.clip_grad_norm_(self.parameters, self.settings.clip, foreach=clips_at_once(loss.device))
        for part in self.parts:
            part.step()
            part.zero_grad()
        if rows is not None:
            rows.after_step()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{number}.{parameter}.{name}": value
            for number, part in enumerate(self.parts)
            for parameter, state in part.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load(self, tensors: dict[str, Tensor]) -> None:
        states: list[dict[int, dict[str, Tensor]]] = [defaultdict(dict) for _ in self.parts]
        for key, value in tensors.items():
            number, parameter, name = key.split(".")
            states[int(number)][int(parameter)][name] = value
        peaks = [peak for _, peak in self._peaks]
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict({**part.state_dict(), "state": dict(state)})
        self._peaks = list(zip((group for part in self.parts for group in part.param_groups), peaks, strict=True))


def clips_at_once(device: torch.device) -> bool | None:
    """Whether to clip with foreach kernels. On a device that may lack them, as mps does, None lets torch decide."""
    return True if device.type in ("cpu", "cuda") else None


def schedule(step: int, steps: int, settings: TrainingSettings) -> float:
    """Linear warm-up, the peak until `hold`, then a cosine or a line down to `final_rate`."""
    warmup = int(settings.warmup * steps)
    if step < warmup:
        return (step + 1) / warmup
    start = max(warmup, int(settings.hold * steps))
    if step < start:
        return 1.0
    done = (step - start) / (steps - start)
    remaining = (1 + math.cos(math.pi * done)) / 2 if settings.decay == "cosine" else 1 - done
    return settings.final_rate + (1 - settings.final_rate) * remaining
