"""Convolutions, linear layers and norms."""

import math
from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.arithmetic import combined
from isotrain._from_torch.operands import Model
from isotrain._from_torch.operators import image_shape, operator, require
from isotrain._from_torch.views import Layer, Rows, View, as_image, in_rows

BATCH_NORM_MOMENTUM = 0.1


def product(
    m: Model, op: str, x: Layer, shape: tuple[int, int, int], a: Arguments, **settings: Any
) -> Layer:
    layer = m.add(op, [x], shape, weight=m.stored(a.weight), **settings)
    if a.bias is not None:
        layer.settings["bias"] = m.stored(a.bias)
    layer.name = layer.settings["weight"].removesuffix("weight").rstrip("._") or op
    return layer


@operator("conv2d")
def conv(m: Model, a: Arguments) -> View:
    m.stored(a.weight)
    outputs, group_channels, *kernel = a.weight.tensor.shape
    stride, dilation = (each * (2 // len(each)) for each in (a.stride, a.dilation))
    dilation = [apart if size > 1 else 1 for apart, size in zip(dilation, kernel, strict=True)]
    reach = [apart * (size - 1) for apart, size in zip(dilation, kernel, strict=True)]
    require(a.padding != "same" or not any(each % 2 for each in reach), "its padding is uneven")
    padding = (
        {"same": [each // 2 for each in reach], "valid": [0, 0]}[a.padding]
        if isinstance(a.padding, str)
        else a.padding
    )
    window: dict[str, Any] = {
        key: sides[0] if len(set(sides)) == 1 else list(sides)
        for key, sides in (("size", kernel), ("stride", stride), ("padding", padding))
    }
    is_square = all(isinstance(each, int) for each in window.values()) and padding[0] < kernel[0]
    if dilation != [1, 1]:
        window["dilation"], is_square = dilation, False
    if a.groups == 1:
        width = {"outputs": outputs}
    elif is_square and outputs == a.groups * group_channels:
        width = {"group_channels": group_channels}
    else:
        width = {"outputs": outputs, "groups": a.groups}
    x = m.image(m.view(a.x))
    return as_image(product(m, "conv", x, image_shape(a), a, **window, **width))


@operator("linear")
def linear(m: Model, a: Arguments) -> View:
    m.stored(a.weight)
    require(a.weight.tensor.ndim == 2, "its weight is no matrix")
    x = m.view(a.x)
    rows = Rows.of(x)
    source = m.rows(x, rows)
    return in_rows(
        product(m, "linear", source, (*source.shape[:2], a.shape[-1]), a, outputs=a.shape[-1]), rows
    )


def normalized(m: Model, op: str, x: View, weight: Any, bias: Any, /, **settings: Any) -> View:
    """Along the last axis."""
    rows = Rows.of(x)
    shape = settings.get("shape", x.indices.shape[-1:])
    names = {
        "weight": m.stored(weight, torch.ones(shape)),
        "bias": m.stored(bias, torch.zeros(shape)),
    }
    return in_rows(m.add(op, [m.rows(x, rows)], **names, **settings), rows)


@operator("batch_norm")
def batch_norm(m: Model, a: Arguments) -> View:
    require(a.running_mean is not None, "it keeps no running statistics")
    settings: dict[str, Any] = {
        "running_mean": m.stored(a.running_mean),
        "running_var": m.stored(a.running_var),
    }
    if a.training:
        require(
            math.isclose(a.momentum, BATCH_NORM_MOMENTUM),
            f"its momentum is {a.momentum}; set it to {BATCH_NORM_MOMENTUM}",
        )
        m.observed.add(settings["running_mean"])
    elif m.training:
        if any(each is not None and each.tensor.requires_grad for each in (a.weight, a.bias)):
            m.held.add(settings["running_mean"])
        settings["fixed"] = True
    x = m.view(a.x)
    x = x.at(x.indices.movedim(1, -1))
    if settings["running_mean"] in m.held:
        y = normalized(m, "batch_norm", x, None, None, epsilon=a.eps, **settings)
        y = scaled_and_shifted(m, y, a)
    else:
        y = normalized(m, "batch_norm", x, a.weight, a.bias, epsilon=a.eps, **settings)
    return y.at(y.indices.movedim(-1, 1))


def scaled_and_shifted(m: Model, y: View, a: Arguments) -> View:
    for op, weight in (("multiply", a.weight), ("add", a.bias)):
        y = y if weight is None else combined(m, op, y, weight)
    return y


@operator("layer_norm")
def layer_norm(m: Model, a: Arguments) -> View:
    x = m.view(a.x)
    axes = len(a.normalized_shape)
    shape = {"shape": list(a.normalized_shape)} if axes > 1 else {}
    y = normalized(
        m, "layer_norm", x.at(x.indices.flatten(-axes)), a.weight, a.bias, epsilon=a.eps, **shape
    )
    return y.at(y.indices.reshape(a.shape))


@operator("rms_norm")
def rms_norm(m: Model, a: Arguments) -> View:
    x = m.view(a.x)
    x = x.at(x.indices.flatten(-len(a.normalized_shape)))
    rows = Rows.of(x)
    layer = m.add(
        "rms_norm",
        [m.rows(x, rows)],
        weight=m.stored(a.weight, torch.ones(a.normalized_shape)),
        shape=list(a.normalized_shape),
        epsilon=torch.finfo(torch.float32).eps if a.eps is None else a.eps,
    )
    y = in_rows(layer, rows)
    return y.at(y.indices.reshape(a.shape))


@operator("group_norm")
def group_norm(m: Model, a: Arguments) -> View:
    """LayerNorm over each group, and then a scale and a shift for each channel."""
    x = m.view(a.x)
    groups = x.indices.reshape(a.shape[0], a.num_groups, a.shape[1] // a.num_groups, -1).transpose(
        2, 3
    )
    y = normalized(m, "layer_norm", x.at(groups.flatten(2)), None, None, epsilon=a.eps)
    y = y.at(y.indices.view(groups.shape).transpose(2, 3).reshape(a.shape).movedim(1, -1))
    rows = Rows.of(y)
    y = scaled_and_shifted(m, in_rows(m.rows(y, rows), rows), a)
    return y.at(y.indices.movedim(-1, 1))
