"""A rank's share of a model's tensors."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.distributed.tensor import DTensor, Replicate, distribute_tensor

from isotrain import _core
from isotrain._core import InputError
from isotrain._recording.summaries import FIGURES, WHOLE, Reals, values_of

WRAPPERS = (nn.parallel.DistributedDataParallel, nn.DataParallel)
WRAPPED_NAMES = ("_orig_mod", "_checkpoint_wrapped_module")


class Share(NamedTuple):
    """What the other ranks need to know of a shard."""

    name: str
    is_parameter: bool
    shape: tuple[int, ...]
    elements: int
    region: bytes
    """Equal for replicas."""


def _indices_along(tensor: DTensor, axis: int) -> NDArray[np.int64]:
    """PyTorch shards the indices as it has sharded the tensor, without any message."""
    shape = [length if each == axis else 1 for each, length in enumerate(tensor.shape)]
    placements = [
        placement if getattr(placement, "dim", None) in (axis, axis - tensor.ndim) else Replicate()
        for placement in tensor.placements
    ]
    indices = torch.arange(tensor.shape[axis]).view(shape)
    own = distribute_tensor(indices, tensor.device_mesh, placements, src_data_rank=None)
    return own.to_local().cpu().numpy().reshape(-1)


def _starts_of(tensor: torch.Tensor) -> NDArray[np.int64]:
    """Where the runs of a rank's elements begin in the whole tensor."""
    if not isinstance(tensor, DTensor):
        return WHOLE
    own = tensor.to_local().shape
    split = [axis for axis, length in enumerate(tensor.shape) if own[axis] != length]
    starts = WHOLE
    for axis in range(max(split, default=-1) + 1):
        indices = _indices_along(tensor, axis) if axis in split else np.arange(own[axis])
        if axis == split[-1] and (np.diff(indices) == 1).all():
            indices = indices[:1]
        starts = np.add.outer(starts, indices * math.prod(tensor.shape[axis + 1 :])).reshape(-1)
    return starts * (2 if tensor.is_complex() else 1)


def _local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


class Shard:
    """A parameter or a buffer."""

    def __init__(self, name: str, owner: nn.Module, attribute: str) -> None:
        self._owner, self._attribute = owner, attribute
        tensor = getattr(owner, attribute)
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise InputError(f"{name} has no values yet; make the Recorder once it has them")
        # FSDP swaps a parameter for a gathered one at times, and a module may replace its buffer.
        self.parameter = tensor if isinstance(tensor, nn.Parameter) else None
        self._starts = _starts_of(tensor)
        elements = _local(tensor).numel()
        region = hashlib.sha256(np.append(self._starts, elements).tobytes()).digest()
        self.share = Share(name, self.parameter is not None, tuple(tensor.shape), elements, region)

    def value(self) -> tuple[int, Reals]:
        held = self.parameter
        return self._summary(getattr(self._owner, self._attribute) if held is None else held)

    def gradient(self) -> tuple[int, Reals]:
        """None counts as zeros."""
        gradient = None if self.parameter is None else self.parameter.grad
        if isinstance(gradient, DTensor) and isinstance(self.parameter, DTensor):
            gradient = gradient.redistribute(placements=self.parameter.placements)
        return self._summary(gradient)

    def _summary(self, tensor: torch.Tensor | None) -> tuple[int, Reals]:
        if tensor is None:
            return 0, np.zeros(FIGURES)
        digests, figures = _core.summarize(values_of(_local(tensor)), self._starts, 1)
        return int(digests[0]), figures


def modules_of(model: Any) -> list[tuple[str, nn.Module]]:
    """A rank's modules, each with what goes before its tensors' names."""
    if isinstance(model, nn.Module):
        return [("", model)]
    if isinstance(model, Mapping):
        return [
            (f"{name}.{prefix}" if name else prefix, module)
            for name, part in model.items()
            for prefix, module in modules_of(part)
        ]
    if isinstance(model, Sequence) and not isinstance(model, str):
        return [each for part in model for each in modules_of(part)]
    if isinstance(getattr(model, "submod", None), nn.Module):
        return [("", model.submod)]
    raise InputError(f"the model is a {type(model).__name__}; give a module or a pipeline's stage")


def shards_of(module: nn.Module, prefix: str) -> Iterator[Shard]:
    """Under the names that they have without DDP, torch.compile and activation checkpointing."""
    if isinstance(module, FullyShardedDataParallel):
        raise InputError("FullyShardedDataParallel flattens the parameters; use fully_shard")
    if isinstance(module, FSDPModule):
        module.reshard()
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is not None and name not in module._non_persistent_buffers_set:
            yield Shard(prefix + name, module, name)
    for name, child in module._modules.items():
        is_wrapped = name in WRAPPED_NAMES or isinstance(module, WRAPPERS)
        if child is not None:
            yield from shards_of(child, prefix if is_wrapped else f"{prefix}{name}.")
