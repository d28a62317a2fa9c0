"""Operators in terms of simpler ones, where PyTorch's own decomposition is missing or unsuited.

Each takes the arguments of the operator's schema, and is traced. What it computes from sizes alone
becomes a constant.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

aten = torch.ops.aten
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}
"""By name, as `OPERATORS`. Each gets the operator itself first."""


def decomposition(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        DECOMPOSITIONS.update(dict.fromkeys(names, function))
        return function

    return register


def simply(name: str, function: Callable[..., Any]) -> None:
    DECOMPOSITIONS[name] = lambda _, *arguments: function(*arguments)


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


# Reductions and norms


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


# Orders. Of equal elements, the first comes first.


@decomposition("argmax", "argmin")
def first_extreme(op: Any, x: Tensor, axis: int | None, keep: bool) -> Tensor:
    if axis is None:
        x, axis = x.flatten(), 0
    x = x.detach() if op._opname == "argmax" else -x.detach()
    places = torch.arange(x.shape[axis]).view(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return torch.where(x == x.amax(axis, keepdim=True), places, x.shape[axis] - 1).amin(axis, keep)


@decomposition("max", "min")
def extreme(op: Any, x: Tensor, axis: Any = None, keep: bool = False) -> Any:
    name = op._opname
    if torch.is_tensor(axis):
        return getattr(torch, f"{name}imum")(x, axis)
    if axis is None:
        return getattr(x, f"a{name}")()
    place = getattr(x, f"arg{name}")(axis, keepdim=True)
    places = torch.arange(x.shape[axis]).view(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return torch.where(places == place, x, 0).sum(axis, keep), place if keep else place.squeeze(
        axis
    )


def ordered(x: Tensor, axis: int, descending: bool, count: int) -> tuple[Tensor, Tensor]:
    """By comparing all pairs."""
    keys = (-x if descending else x).detach().movedim(axis, -1)
    places = torch.arange(keys.shape[-1])
    own, other = keys[..., None], keys[..., None, :]
    ranks = torch.where(other == own, places < places[:, None], other < own).sum(-1)
    order = (
        torch.where(ranks[..., None, :] == places[:count, None], places, 0)
        .sum(-1)
        .movedim(-1, axis)
    )
    return x.gather(axis, order), order


@decomposition("sort", "argsort")
def sort(op: Any, x: Tensor, *rest: Any) -> Any:
    axis, descending = rest[-2:]
    both = ordered(x, axis, descending, x.shape[axis])
    return both if op._opname == "sort" else both[1]


@decomposition("topk")
def top(_: Any, x: Tensor, count: int, axis: int, largest: bool, __: bool) -> Any:
    return ordered(x, axis, largest, count)


@decomposition("scatter", "scatter_add")
def scatter(op: Any, x: Tensor, axis: int, index: Tensor, source: Any, *reduction: Any) -> Any:
    axis %= x.ndim
    if reduction or any(n != x.shape[each] for each, n in enumerate(index.shape) if each != axis):
        return NotImplemented
    length = x.shape[axis]
    index = index.movedim(axis, -1)[..., None, :]
    hits = index == torch.arange(length)[:, None]
    if torch.is_tensor(source):
        source = source[tuple(map(slice, index.squeeze(-2).movedim(-1, axis).shape))]
        if op._opname.startswith("scatter_add"):
            return x + torch.where(hits, source.movedim(axis, -1)[..., None, :], 0).sum(-1).movedim(
                -1, axis
            )
        last = (hits * torch.arange(index.shape[-1])).amax(-1).movedim(-1, axis)
        source = source.gather(axis, last)
    return torch.where(hits.any(-1).movedim(-1, axis), source, x)


@decomposition("index_put")
def fill_by_mask(_: Any, x: Tensor, indices: list[Any], value: Tensor, __: bool) -> Any:
    mask = indices[0]
    if len(indices) > 1 or mask.dtype != torch.bool or value.ndim > x.ndim - mask.ndim:
        return NotImplemented
    return torch.where(mask.view(*mask.shape, *[1] * (x.ndim - mask.ndim)), value, x)


# Windows


def twice(sides: Any) -> list[int]:
    return list(sides) * (2 // len(sides))


@decomposition("conv1d")
def conv1d(
    _: Any,
    x: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> Tensor:
    padding = padding if isinstance(padding, str) else [0, *padding]
    return F.conv2d(
        x.unsqueeze(-2), weight.unsqueeze(-2), bias, [1, *stride], padding, [1, *dilation], groups
    ).squeeze(-2)


@decomposition("conv2d")
def conv2d(_: Any, x: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Any:
    """Of one image without a batch, or with kernels that depend on the input."""
    stride, padding, dilation, groups = rest
    if x.ndim == 3:
        return F.conv2d(x[None], weight, bias, *rest)[0]
    if isinstance(padding, str):
        return NotImplemented
    patches = F.unfold(x, weight.shape[2:], dilation, padding, stride).unflatten(1, (groups, -1))
    sides = F.conv2d(torch.empty(x.shape), torch.empty(weight.shape), None, *rest).shape[2:]
    y = (weight.flatten(1).unflatten(0, (groups, -1)) @ patches).flatten(1, 2).unflatten(2, sides)
    return y if bias is None else y + bias[:, None, None]


@decomposition("conv3d")
def conv3d(_: Any, x: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Any:
    """Each plane of the result is an image, whose channels are those of the planes that it sees."""
    if x.ndim != 5 or isinstance(rest[1], str):
        return NotImplemented
    stride, padding, dilation = (list(each) * (3 // len(each)) for each in rest[:3])
    reach = dilation[0] * (weight.shape[2] - 1) + 1
    x = F.pad(x, [0, 0, 0, 0, padding[0], padding[0]]).unfold(2, reach, stride[0])[
        ..., :: dilation[0]
    ]
    images = x.permute(0, 2, 1, 5, 3, 4).flatten(2, 3).flatten(0, 1)
    y = F.conv2d(images, weight.flatten(1, 2), bias, stride[1:], padding[1:], dilation[1:], rest[3])
    return y.unflatten(0, (len(x), -1)).transpose(1, 2)


@decomposition("conv_transpose1d")
def conv_transpose1d(_: Any, x: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Tensor:
    stride, padding, extra, groups, dilation = rest
    window = ([1, *stride], [0, *padding], [0, *extra], groups, [1, *dilation])
    return F.conv_transpose2d(x.unsqueeze(-2), weight.unsqueeze(-2), bias, *window).squeeze(-2)


@decomposition("conv_transpose2d")
def conv_transpose2d(_: Any, x: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Tensor:
    stride, padding, extra, dilation = (twice(rest[each]) for each in (0, 1, 2, 4))
    groups, kernel = rest[3], list(weight.shape[2:])
    if (stride, padding, extra, dilation, groups) == (kernel, [0, 0], [0, 0], [1, 1], 1):
        y = (x.movedim(-3, -1) @ weight.flatten(1)).unflatten(-1, weight.shape[1:])
        y = y.movedim(-3, -5).transpose(-3, -2).flatten(-4, -3).flatten(-2)
        return y if bias is None else y + bias[:, None, None]
    margins = []
    for side in (1, 0):
        x = F.pad(x.unsqueeze(side - 2), [0, 0] * (1 - side) + [0, stride[side] - 1])
        x = x.flatten(side - 3, side - 2)
        margin = dilation[side] * (kernel[side] - 1) - padding[side]
        margins += [margin, margin + extra[side] - stride[side] + 1]
    turned = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
    return F.conv2d(F.pad(x, margins), turned, bias, 1, 0, dilation, groups)


def windows(
    x: Tensor, counts: Any, size: Any, stride: Any, padding: Any, dilation: Any, fill: float
) -> Tensor:
    """With one axis more at the end, for the pixels of each."""
    for side in (0, 1):
        reach = dilation[side] * (size[side] - 1) + 1
        after = (counts[side] - 1) * stride[side] + reach - padding[side] - x.shape[-2]
        x = F.pad(x, [0, 0, padding[side], after], value=fill)
        x = (
            x.unfold(-2, reach, stride[side])[..., :: dilation[side]]
            .movedim(-1, 0)
            .transpose(-1, -2)
        )
    return x.movedim((1, 0), (-2, -1)).flatten(-2)


@decomposition("max_pool2d")
def max_pool2d(
    op: Any, x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> Tensor:
    counts = op(torch.empty(1, *x.shape[-2:]), size, stride, padding, dilation, ceil).shape[-2:]
    window = map(twice, (size, stride or size, padding, dilation))
    return windows(x, counts, *window, -math.inf).max(-1).values


@decomposition("im2col")
def unfold(_: Any, x: Tensor, size: Any, dilation: Any, padding: Any, stride: Any) -> Tensor:
    size, stride, padding, dilation = map(twice, (size, stride, padding, dilation))
    counts = [
        (x.shape[side - 2] + 2 * padding[side] - dilation[side] * (size[side] - 1) - 1)
        // stride[side]
        + 1
        for side in (0, 1)
    ]
    y = windows(x, counts, size, stride, padding, dilation, 0)
    return y.movedim(-1, -3).flatten(-4, -3).flatten(-2)


@decomposition("col2im")
def fold(
    _: Any, x: Tensor, sides: Any, size: Any, dilation: Any, padding: Any, stride: Any
) -> Tensor:
    size, stride, padding, dilation = map(twice, (size, stride, padding, dilation))
    spreads = []
    for side in (0, 1):
        room = sides[side] + 2 * padding[side] - dilation[side] * (size[side] - 1) - 1
        pixels = torch.arange(size[side])[:, None] * dilation[side] + torch.arange(
            0, room + 1, stride[side]
        )
        spreads.append((pixels[..., None] - padding[side] == torch.arange(sides[side])).to(x.dtype))
    y = x.unflatten(-2, (-1, *size)).unflatten(-1, [each.shape[1] for each in spreads])
    y = y.transpose(-3, -2).flatten(-4, -3).flatten(-2) @ spreads[1].flatten(0, 1)
    return (y.mT @ spreads[0].flatten(0, 1)).mT


@decomposition("adaptive_max_pool2d")
def adaptive_max_pool2d(_: Any, x: Tensor, counts: list[int]) -> tuple[Tensor, None]:
    for count in counts:
        length = x.shape[-2]
        starts = torch.arange(count) * length // count
        ends = (torch.arange(1, count + 1) * length + count - 1) // count
        steps = torch.arange(min(length // count + 2, length))
        x = x[..., torch.minimum(starts[:, None] + steps, ends[:, None] - 1), :]
        x = x.movedim(-2, 0).transpose(-1, -2)
    return x.movedim((1, 0), (-2, -1)).flatten(-2).max(-1).values, None


@decomposition("max_pool1d")
def max_pool1d(
    _: Any, x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> Tensor:
    window = [1, *size], [1, *(stride or size)], [0, *padding], [1, *dilation]
    return F.max_pool2d(x.unsqueeze(-2), *window, ceil).squeeze(-2)


@decomposition("avg_pool1d", "adaptive_avg_pool1d", "upsample_linear1d")
def linear_along_one_axis(op: Any, x: Tensor, *rest: Any) -> Tensor:
    return x @ op(torch.eye(x.shape[-1])[None], *rest)[0].to(x.dtype)


@decomposition(
    "avg_pool2d",
    "adaptive_avg_pool2d",
    "_adaptive_avg_pool2d",
    "upsample_bilinear2d",
    "upsample_bicubic2d",
    "_upsample_bilinear2d_aa",
    "_upsample_bicubic2d_aa",
)
def separable(op: Any, x: Tensor, *rest: Any) -> Tensor:
    """A linear map that treats rows and columns apart, by what it makes of each row and column."""
    height, width = x.shape[-2:]
    rows = op(torch.eye(height).double()[None, :, :, None].expand(-1, -1, -1, width), *rest)[
        0, :, :, 0
    ]
    columns = op(torch.eye(width).double()[None, :, None, :].expand(-1, -1, height, -1), *rest)[
        0, :, 0
    ]
    rows = rows / rows[:, 0].sum()
    return ((x @ columns.to(x.dtype)).mT @ rows.to(x.dtype)).mT


# Randomness, attention and losses


@decomposition("dropout", "feature_dropout")
def dropout(op: Any, x: Tensor, rate: float, is_on: bool) -> Tensor:
    if not is_on or rate in (0, 1):
        return x * (0 if is_on and rate == 1 else 1)
    like = x if op._opname.startswith("dropout") else x[(..., *[slice(1)] * (x.ndim - 2))]
    return torch.where(torch.rand_like(like) < rate, 0, x / (1 - rate))


@decomposition("scaled_dot_product_attention")
def attention(_: Any, queries: Tensor, keys: Tensor, values: Tensor, *rest: Any) -> Tensor:
    mask, rate, is_causal, scale, shares_heads = rest
    if shares_heads:
        keys, values = (
            each.repeat_interleave(queries.shape[-3] // each.shape[-3], -3)
            for each in (keys, values)
        )
    scores = queries @ keys.mT * (queries.shape[-1] ** -0.5 if scale is None else scale)
    mask = torch.ones(scores.shape[-2:]).tril().bool() if is_causal else mask
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    return F.dropout(scores.softmax(-1), rate) @ values


def with_reduction(losses: Tensor, reduction: int) -> Tensor:
    return losses.mean() if reduction == 1 else losses.sum() if reduction == 2 else losses


@decomposition("binary_cross_entropy_with_logits")
def binary_cross_entropy(
    _: Any, x: Tensor, target: Tensor, weight: Any, positive: Any, reduction: int
) -> Tensor:
    losses = (1 - target) * F.softplus(x) + target * F.softplus(-x) * (
        1 if positive is None else positive
    )
    return with_reduction(losses if weight is None else losses * weight, reduction)


@decomposition("xlogy")
def times_logarithm(_: Any, x: Any, y: Tensor) -> Tensor:
    return x * torch.where(torch.as_tensor(x) == 0, 1, y).log()
