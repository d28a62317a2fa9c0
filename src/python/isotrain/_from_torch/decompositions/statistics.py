"""Reductions and norms."""

import math
from typing import Any

import torch
from torch import Tensor

from isotrain._from_torch.decompositions.table import decomposition


@decomposition("any", "all")
def any_or_all(op: Any, x: Tensor, axes: Any = None, keep: bool = False) -> Tensor:
    if op._opname == "any":
        return (x != 0).sum(axes, keep) > 0
    return (x == 0).sum(axes, keep) == 0


@decomposition("var", "std", "var_mean", "std_mean")
def moments(op: Any, x: Tensor, *rest: Any) -> Any:
    if not op._overloadname:
        rest = (None, rest[0], False)
    axes, correction, keep = rest
    axes = axes or list(range(x.ndim))
    count = math.prod(x.shape[axis] for axis in axes)
    spread = (x - x.mean(axes, keepdim=True)).square().mean(axes, keep)
    spread = spread * (count / (count - (1 if correction is None else correction)))
    spread = root(spread, 2) if op._opname.startswith("std") else spread
    return (spread, x.mean(axes, keep)) if op._opname.endswith("mean") else spread


def root(x: Tensor, order: float) -> Tensor:
    """With the gradient 0 at 0, as PyTorch's norms have it."""
    safe = torch.where(x == 0, 1, x)
    return torch.where(x == 0, 0, safe.sqrt() if order == 2 else safe ** (1 / order))


@decomposition("linalg_vector_norm", "norm")
def vector_norm(
    _: Any, x: Tensor, order: Any = 2, axes: Any = None, keep: bool = False, *__: Any
) -> Any:
    order, axes = 2 if order is None else order, axes or list(range(x.ndim))
    if order == math.inf:
        return x.abs().amax(axes, keep)
    if order <= 0:
        return NotImplemented
    return root((x.square() if order == 2 else x.abs() ** order).sum(axes, keep), order)


@decomposition("_weight_norm")
def weight_norm(_: Any, direction: Tensor, length: Tensor, axis: int) -> Tensor:
    others = [each for each in range(direction.ndim) if each != axis]
    return direction * (length * direction.square().sum(others, keepdim=True).rsqrt())


def standardized(x: Tensor, axes: list[int], epsilon: float, weight: Any, bias: Any) -> Tensor:
    centred = x - x.mean(axes, keepdim=True)
    y = centred * (centred.square().mean(axes, keepdim=True) + epsilon).rsqrt()
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def by_channel(weight: Any, x: Tensor) -> Any:
    return None if weight is None else weight.view(-1, *[1] * (x.ndim - 2))


@decomposition("layer_norm")
def layer_norm(
    _: Any, x: Tensor, shape: list[int], weight: Any, bias: Any, epsilon: float, __: bool
) -> Tensor:
    return standardized(x, list(range(-len(shape), 0)), epsilon, weight, bias)


@decomposition("batch_norm", "instance_norm")
def unobserved_norm(op: Any, x: Tensor, weight: Any, bias: Any, mean: Any, *rest: Any) -> Any:
    if mean is not None:
        return NotImplemented
    axes = [0] * (op._opname == "batch_norm") + list(range(2, x.ndim))
    return standardized(x, axes, rest[-2], by_channel(weight, x), by_channel(bias, x))


@decomposition("log_softmax", "_log_softmax")
def log_softmax(_: Any, x: Tensor, axis: int, __: Any) -> Tensor:
    x = x - x.detach().amax(axis, keepdim=True)
    return x - x.exp().sum(axis, keepdim=True).log()


@decomposition("logsumexp")
def log_of_sum(_: Any, x: Tensor, axes: list[int], keep: bool) -> Tensor:
    largest = x.detach().amax(axes, keepdim=True)
    y = (x - largest).exp().sum(axes, keepdim=True).log() + largest
    return y if keep else y.squeeze(axes)


@decomposition("cumsum")
def running_sum(_: Any, x: Tensor, axis: int, __: Any) -> Tensor:
    counted = torch.ones(x.shape[axis], x.shape[axis]).tril().bool()
    return torch.where(counted, x.movedim(axis, -1)[..., None, :], 0).sum(-1).movedim(-1, axis)
