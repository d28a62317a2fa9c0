"""Functions of single elements."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from isotrain._from_torch.decompositions.table import decomposition, simply

simply("clamp", lambda x, low=None, high=None: bounded(x, low, high))
simply("clip", lambda x, low=None, high=None: bounded(x, low, high))
simply("clamp_min", lambda x, low: bounded(x, low, None))
simply("clamp_max", lambda x, high: bounded(x, None, high))
simply("amin", lambda x, *axes: -(-x).amax(*axes))
simply("sign", lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype))
simply("ceil", lambda x: -(-x).floor())
simply("trunc", lambda x: x.long().to(x.dtype))
simply("remainder", lambda x, y: x - torch.floor_divide(x, y) * y)
simply("floor_divide", lambda x, y: (x / y).floor().to(torch.result_type(x, y)))
simply("isnan", lambda x: x != x)
simply("isinf", lambda x: x.abs() == math.inf)
simply("log_sigmoid", lambda x: -F.softplus(-x))
simply("mish", lambda x: x * F.softplus(x).tanh())
simply("log2", lambda x: x.log() / math.log(2))
simply("log10", lambda x: x.log() / math.log(10))
simply("exp2", lambda x: (x * math.log(2)).exp())
simply(
    "log1p",
    lambda x: near_zero(x, lambda t: t - t * t * (0.5 - t * (1 / 3 - t / 4)), (1 + x).log()),
)
simply(
    "expm1", lambda x: near_zero(x, lambda t: t + t * t * (0.5 + t * (1 / 6 + t / 24)), x.exp() - 1)
)
simply("one_hot", lambda x, classes: F.embedding(x, torch.eye(classes)).long())
simply("softplus", lambda x, beta, linear: torch.where(x * beta > linear, x, F.softplus(x, beta)))
simply("linear", lambda x, weight, bias: x @ weight.t() if bias is None else x @ weight.t() + bias)
simply(
    "tril", lambda x, diagonal: x.masked_fill(~torch.ones(x.shape[-2:]).tril(diagonal).bool(), 0)
)
simply(
    "triu", lambda x, diagonal: x.masked_fill(~torch.ones(x.shape[-2:]).triu(diagonal).bool(), 0)
)


def bounded(x: Tensor, low: Any, high: Any) -> Tensor:
    x = x if low is None else torch.where(x < low, low, x)
    return x if high is None else torch.where(x > high, high, x)


def near_zero(x: Tensor, series: Callable[[Tensor], Tensor], otherwise: Tensor) -> Tensor:
    return torch.where(x.abs() < 1 / 32, series(x.clamp(-1, 1)), otherwise)


@decomposition(
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "bitwise_not",
    "__and__",
    "__or__",
    "__xor__",
    "__iand__",
    "__ior__",
)
def of_truth_values(op: Any, x: Tensor, *other: Any) -> Any:
    if x.dtype != torch.bool:
        return NotImplemented
    name = op._opname.strip("_").removeprefix("bitwise_").removeprefix("i")
    return getattr(torch, f"logical_{name}")(x, *map(torch.as_tensor, other))


@decomposition("div")
def rounded_quotient(_: Any, x: Tensor, y: Any, mode: str) -> Tensor:
    return (
        torch.floor_divide(x, y) if mode == "floor" else (x / y).trunc().to(torch.result_type(x, y))
    )


@decomposition("round")
def to_even(_: Any, x: Tensor, decimals: int = 0) -> Tensor:
    x = x * 10**decimals
    lower = x.floor()
    is_up = (x - lower > 0.5) | ((x - lower == 0.5) & (lower % 2 == 1))
    return (lower + is_up) / 10**decimals


@decomposition("pow")
def power(_: Any, base: Any, exponent: Tensor) -> Tensor:
    if not torch.is_tensor(base):
        return (exponent * math.log(base)).exp() if base > 0 else NotImplemented
    size = (exponent * torch.where(base == 0, 1, base.abs()).log()).exp()
    sign = torch.where(exponent % 2 == 0, 1.0, torch.where(exponent % 2 == 1, -1.0, math.nan))
    at_zero = torch.where(exponent > 0, 0.0, torch.where(exponent == 0, 1.0, math.inf))
    return torch.where(base == 0, at_zero, size * torch.where(base < 0, sign, 1.0))


@decomposition("erf")
def error_function(_: Any, x: Tensor) -> Tensor:
    """From GELU, which is x times the normal distribution function."""
    is_small = x.abs() < 1 / 8
    scaled = torch.where(is_small, 1, x).clamp(-6, 6) * math.sqrt(2)
    square = (t := x.clamp(-1, 1)) * t
    series = t * (1 - square * (1 / 3 - square * (1 / 10 - square / 42))) * (2 / math.sqrt(math.pi))
    return torch.where(is_small, series, 2 * F.gelu(scaled) / scaled - 1)
