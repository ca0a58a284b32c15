"""A stand-in for a CUDA GPU. Its tensors are CPU tensors with a mark, and it refuses what a GPU refuses."""

from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from rulebound.training import fixed_steps, loop

GPU = torch.device("cuda")
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose", "nonzero", "cpu"}
_READS |= {"unique", "unique_consecutive", "masked_select", "repeat_interleave", "bincount"}
_INDEXING = ("__getitem__", "__setitem__")


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _marked(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().on_gpu = True
    return result


def _is_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class StandInGPU(TorchFunctionMode):
    """`reads` names each operation that would have made the host wait."""

    def __init__(self):
        super().__init__()
        self.reads = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = options or {}, getattr(function, "__name__", "")
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu") and on_gpu(arguments[0]):
            return GPU if function.__self__.__name__ == "device" else False
        if name in ("_parse_to", "device", "__set__", "_has_compatible_shallow_copy_type", "copy_"):
            return function(*arguments, **options)
        if name == "pin_memory":
            return arguments[0]
        if name == "to" and any(map(_is_gpu, arguments)):
            return arguments[0] if on_gpu(arguments[0]) else _marked(arguments[0].clone())
        tensors = [one for one in tree_leaves((arguments, options)) if isinstance(one, Tensor)]
        if isinstance(generator := options.get("generator"), torch.Generator):
            assert _is_gpu(generator.device) == _is_gpu(options.get("device")), f"{name}: the generator's device"
        if _is_gpu(options.get("device")):
            self.reads += [name] * (name == "tensor")
            return _marked(function(*arguments, **options | {"device": "cpu"}))
        if not any(map(on_gpu, tensors)):
            return function(*arguments, **options)
        masks = name in _INDEXING and any(one.dtype == torch.bool for one in tensors[1:])
        self.reads += [name] * (name in _READS or masks)
        if name == "cpu" or (
            name == "to" and torch.device("cpu") in [one for one in arguments[1:2] if one is not None]
        ):
            return arguments[0].clone()
        if name in _INDEXING:  # an index may be on the CPU
            tensors = [arguments[0], *(one for one in tensors[1:] if on_gpu(one))]
        assert name != "numpy", "a GPU's tensor has no NumPy view"
        assert all(on_gpu(one) or not one.ndim for one in tensors), f"{name} has tensors on two devices"
        return _marked(function(*arguments, **options))


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.place = torch.device(device)
        return generator

    @property
    def device(self):
        return self.place


def _capture(work, device, memory):
    """As in a real graph, the inputs are those of the capture, and every replay overwrites the same outputs."""
    outputs = work()

    def replay():
        for kept, new in zip(outputs, work(), strict=True):
            if kept is not None:
                kept.copy_(new)
        return outputs

    return replay, memory


@contextmanager
def stand_in_gpu(monkeypatch):
    monkeypatch.setattr(torch, "Generator", _Generator)
    monkeypatch.setattr(fixed_steps, "capture", _capture)
    monkeypatch.setattr(loop, "seeded", lambda device, seed: nullcontext())
    with StandInGPU() as mode:
        yield mode
