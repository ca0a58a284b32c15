"""Torch's optimisers over a model's kinds of parameter, and the learning-rate schedule."""

import math
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rulebound.nn.cursors import Cursors
from rulebound.nn.prior import Prior
from rulebound.nn.symbols import SymbolRows
from rulebound.nn.transformer import Transformer
from rulebound.training.hardware import has_loops
from rulebound.training.recipe import TrainingSettings
from rulebound.training.updates import AdamW, Muon32, plain_arrays

_LEAST_LENGTH = 1e-6  # added to a gradient's, as torch's clipping does

Part = AdamW | Muon32 | torch.optim.Optimizer


class Optimiser:
    """AdamW, with Muon on the blocks' matrices if asked for. Gates and norms never decay.

    `stacks` gives for each of the model's parameters that of several seeds, which is then updated in its place.
    """

    def __init__(self, model: Transformer, settings: TrainingSettings, stacks: Mapping[Tensor, Tensor] = {}) -> None:
        self.parameters = [stacks.get(parameter, parameter) for parameter in model.parameters()]
        self._stacked = bool(stacks)
        self.settings = settings
        in_blocks = set(model.blocks.parameters())
        groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
        for_muon = []
        embedding_rate = settings.learning_rate if settings.embedding_rate is None else settings.embedding_rate
        for module in model.modules():
            for name, parameter in module.named_parameters(recurse=False):
                own = stacks.get(parameter, parameter)
                if isinstance(module, Prior | Cursors) or (name == "null_score" and settings.fast_null):
                    groups[settings.gate_rate, 0.0].append(own)
                elif isinstance(module, nn.Embedding):
                    groups[embedding_rate, settings.embedding_decay].append(own)
                elif parameter.ndim == 2 and parameter in in_blocks and settings.optimiser != "adam":
                    for_muon.append(own)
                else:
                    groups[settings.learning_rate, settings.weight_decay * (parameter.ndim > 1)].append(own)
        adam = [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()]
        self.parts: list[Part] = [AdamW(adam, settings.betas)]
        if for_muon:
            muon = torch.optim.Muon if settings.optimiser == "muon" else Muon32
            self.parts.append(muon(for_muon, lr=settings.muon_rate, weight_decay=settings.weight_decay, momentum=0.9))
        self._loops = has_loops(model, settings)
        for part in self.parts:
            if isinstance(part, AdamW | Muon32):
                part.loops = self._loops
        self._peaks = [(group, group["lr"]) for part in self.parts for group in part.param_groups]

    def update(self, rate: float, rows: SymbolRows | None = None) -> None:
        """Use up the gradients, at `rate` times each group's peak learning rate."""
        for group, peak in self._peaks:
            group["lr"] = peak * rate
        if rows is not None:
            rows.before_step()
        if self._stacked:
            _clip_each_seed([one.grad for one in self.parameters if one.grad is not None], self.settings.clip)
        elif not (self._loops and _clip_by_loops(self.parameters, self.settings.clip)):
            at_once = clips_at_once(self.parameters[0].device)
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip, foreach=at_once)
        for part in self.parts:
            part.step()
        for parameter in self.parameters:
            parameter.grad = None
        if rows is not None:
            rows.after_step()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{number}.{place}.{name}": value
            for number, part in enumerate(self.parts)
            for place, parameter in enumerate(_parameters(part))
            for name, value in part.state[parameter].items()
        }

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        for key, value in tensors.items():
            number, place, name = key.split(".")
            part = self.parts[int(number)]
            parameter = _parameters(part)[int(place)]
            part.state[parameter][name] = value.to(parameter.device, copy=True)


def _parameters(part: Part) -> list[Tensor]:
    return [parameter for group in part.param_groups for parameter in group["params"]]


@torch.no_grad()
def _clip_by_loops(parameters: list[Tensor], limit: float) -> bool:
    """Clip plain gradients, and say whether all were."""
    from rulebound.training.compiled.adam import squared_length

    if (gradients := plain_arrays(*(one.grad for one in parameters if one.grad is not None))) is None:
        return False
    length = math.sqrt(sum(squared_length(gradient.reshape(-1)) for gradient in gradients))
    if not (factor := limit / (length + _LEAST_LENGTH)) >= 1:  # also if it is not a number, which must spread
        for gradient in gradients:
            gradient *= factor
    return True


def _clip_each_seed(gradients: list[Tensor], limit: float) -> None:
    norms = torch.stack([gradient.reshape(len(gradient), -1).norm(dim=1) for gradient in gradients]).norm(dim=0)
    factors = (limit / (norms + _LEAST_LENGTH)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(factors.view(-1, *[1] * (gradient.ndim - 1)))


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
