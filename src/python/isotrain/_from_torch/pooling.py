"""Poolings, and means and sums within a sample."""

import math
from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.operands import Model, Scaled
from isotrain._from_torch.operators import (
    image_shape,
    operator,
    require,
    square,
)
from isotrain._from_torch.views import Rows, View, as_image

LARGEST_MAX_POOL = 16


def pool(m: Model, op: str, a: Arguments, **settings: Any) -> View:
    size = square(a.kernel_size, "window")
    window = {
        "size": size,
        "stride": square(a.stride or [size], "stride"),
        "padding": square(a.padding, "padding"),
    }
    x = m.image(m.view(a.x))
    return as_image(m.add(op, [x], image_shape(a), ceil_mode=a.ceil_mode, **window, **settings))


@operator("max_pool2d")
def max_pool(m: Model, a: Arguments) -> View:
    require(set(a.dilation) == {1}, "it is dilated")
    require(
        max(a.kernel_size) <= LARGEST_MAX_POOL, f"its window is over {LARGEST_MAX_POOL} pixels wide"
    )
    return pool(m, "max_pool", a)


@operator("adaptive_max_pool2d")
def adaptive_max_pool(m: Model, a: Arguments) -> tuple[View, None]:
    sides = list(zip(m.view(a.x).indices.shape[-2:], a.output_size, strict=True))
    require(all(side % windows == 0 for side, windows in sides), "its windows differ in size")
    window = {
        "kernel_size": [side // windows for side, windows in sides],
        "stride": [],
        "padding": [0],
    }
    return max_pool(
        m, Arguments(x=a.x, shape=a.shape, dilation=[1], ceil_mode=False, **window)
    ), None


@operator("avg_pool2d")
def average_pool(m: Model, a: Arguments) -> View:
    require(a.divisor_override is None, "it has a divisor of its own")
    return pool(m, "average_pool", a, count_include_pad=a.count_include_pad)


@operator("adaptive_avg_pool2d")
def adaptive_pool(m: Model, a: Arguments) -> View:
    x = m.view(a.x)
    if x.indices.shape == a.shape:
        return x
    return as_image(m.add("adaptive_pool", [m.image(x)], image_shape(a), size=list(a.shape[2:])))


def averaged(m: Model, x: View, axes: list[int], shape: torch.Size) -> View:
    moved = x.at(x.indices.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes)))
    rows = Rows.of(moved)
    source = m.dense(x.source, rows.gather(moved.indices).transpose(1, 2)[:, None], any_rows=True)
    means = m.add("adaptive_pool", [source], (1, 1, source.shape[2]))
    return View(means, rows.scatter(means.indices().flatten(1)).view(shape))


def reduced_axes(a: Arguments) -> list[int]:
    require(getattr(a, "dim", None), "it mixes the samples of a batch")
    return sorted(axis % a.x.indices.ndim for axis in a.dim)


@operator("mean")
def mean(m: Model, a: Arguments) -> View:
    return averaged(m, m.view(a.x), reduced_axes(a), a.shape)


@operator("sum")
def total(m: Model, a: Arguments) -> Scaled:
    return Scaled(mean(m, a), a.x.indices.numel() / math.prod(a.shape))


@operator("adaptive_avg_pool1d")
def mean_of_last_axis(m: Model, a: Arguments) -> View:
    require(a.shape[-1] == 1, "it has several windows")
    return averaged(m, m.view(a.x), [-1], a.shape)
