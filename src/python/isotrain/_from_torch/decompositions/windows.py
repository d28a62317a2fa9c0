"""Convolutions, poolings and resizing."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from isotrain._from_torch.decompositions.table import decomposition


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
    size, stride, padding, dilation = map(twice, (size, stride or size, padding, dilation))
    return windows(x, counts, size, stride, padding, dilation, -math.inf).max(-1).values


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
