"""Convolutions, linear layers and products of matrices."""

from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.arithmetic import added, unscaled
from isotrain._from_torch.attention import attend
from isotrain._from_torch.joining import padded
from isotrain._from_torch.operands import Model, Scores, Weight, is_constant, is_of_samples
from isotrain._from_torch.operators import image_shape, operator
from isotrain._from_torch.views import SAMPLES, Layer, MixesSamples, Rows, View, as_image, in_rows


def weight_keys(m: Model, weight: Any, op: str) -> dict[str, Any]:
    """Empty if the layer must take its weight as an input."""
    if not isinstance(weight, Weight):
        return {}
    if weight.view is None and (op == "linear" or weight.name not in m.computed):
        return {"weight": m.stored(weight)}
    whole = Weight(weight.name, weight.tensor)
    if op == "linear" and whole.tensor.ndim == 2 and weight.name not in m.computed:
        if torch.equal(weight.indices, whole.indices):
            return {"weight": m.stored(whole)}
        if torch.equal(weight.indices, whole.indices.T):
            return {"weight": m.stored(whole), "transposed": True}
    if is_constant(weight):
        return {"weight": m.name_of(Weight(None, weight.value()))}
    return {}


def product(
    m: Model, op: str, x: Layer, shape: tuple[int, int, int], a: Arguments, **settings: Any
) -> Layer:
    """With its bias, if that is stored."""
    weight = m.operand(a.weight)
    keys = weight_keys(m, weight, op)
    inputs = (
        [x]
        if keys
        else [x, m.arranged(weight, weight.indices.reshape(1, 1, len(weight.indices), -1))]
    )
    layer = m.add(op, inputs, shape, **keys, **settings)
    if m.is_stored(a.bias):
        layer.settings["bias"] = m.stored(a.bias)
    if keys:
        layer.name = keys["weight"].removesuffix("weight").rstrip("._") or op
    return layer


def with_bias(m: Model, y: View, a: Arguments, axis: int) -> Any:
    if a.bias is None or m.is_stored(a.bias):
        return y
    bias = m.operand(a.bias)
    return added(m, y, bias.at(bias.indices.view(-1, *[1] * (-1 - axis))))


def dims_of(x: View | Weight) -> torch.Size:
    return x.tensor.shape if isinstance(x, Weight) and x.view is None else x.indices.shape


@operator("conv2d")
def conv(m: Model, a: Arguments) -> Any:
    outputs, group_channels, *kernel = dims_of(m.operand(a.weight))
    stride, dilation = (each * (2 // len(each)) for each in (a.stride, a.dilation))
    dilation = [apart if size > 1 else 1 for apart, size in zip(dilation, kernel, strict=True)]
    reach = [apart * (size - 1) for apart, size in zip(dilation, kernel, strict=True)]
    padding = (
        {"same": [each // 2 for each in reach], "valid": [0, 0]}[a.padding]
        if isinstance(a.padding, str)
        else a.padding * (2 // len(a.padding))
    )
    x = m.view(a.x)
    if x.indices.ndim == 3 or is_of_samples(m.operand(a.weight)):
        return NotImplemented
    for axis, each in enumerate(reach if a.padding == "same" else []):
        x = padded(m, x, 2 + axis, 0, each % 2)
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
    if len(x.indices) == x.source.copies:
        if x.unpadded and is_square and padding[0] + x.unpadded[2] < kernel[0]:
            x, before, after = x.unpadded
            window["padding"] += before
            window |= {"overhang": after - before} if after > before else {}
        y = as_image(product(m, "conv", m.image(x), image_shape(a), a, **window, **width))
        return with_bias(m, y, a, -3)

    # A sample's images are stacked, with zeros between them.
    rows, height = a.shape[2], x.indices.shape[2]
    pitch = max(rows, -(-(height + padding[0]) // stride[0]))
    x = padded(m, x, 2, 0, pitch * stride[0] - height)
    images = Rows.of(x, axes=3)
    stack = m.dense(x.source, images.gather(x.indices.permute(0, 2, 3, 1)).flatten(1, 2))
    length = (stack.shape[0] + 2 * padding[0] - reach[0] - 1) // stride[0] + 1
    layer = product(m, "conv", stack, (length, a.shape[3], outputs), a, **window, **width)
    kept = torch.arange(len(x.indices) // images.copies)[:, None] * pitch + torch.arange(rows)
    y = View(layer, images.scatter(layer.indices()[:, kept]).permute(0, 3, 1, 2), is_whole=False)
    return with_bias(m, y, a, -3)


@operator("linear")
def linear(m: Model, a: Arguments) -> Any:
    weight = m.operand(a.weight)
    if len(dims_of(weight)) != 2 or is_of_samples(weight):
        return NotImplemented
    x = m.view(a.x)
    rows = Rows.of(x)
    source = m.rows(x, rows)
    outputs = dims_of(weight)[0]
    layer = product(m, "linear", source, (*source.shape[:2], outputs), a, outputs=outputs)
    return with_bias(m, in_rows(layer, rows), a, -1)


@operator("addmm")
def addmm(m: Model, a: Arguments) -> Any:
    matrix = m.operand(a.mat2)
    if (
        (a.alpha, a.beta) != (1, 1)
        or is_of_samples(matrix)
        or dims_of(m.operand(a.x)) != a.shape[1:]
    ):
        return NotImplemented
    return linear(m, Arguments(x=a.mat1, weight=transposed(matrix), bias=a.x))


def transposed(x: Any) -> Any:
    return x.at(x.indices.mT)


def varies(x: View | Weight, axis: int) -> bool:
    """Whether the samples lie along an axis."""
    return isinstance(x, View) and bool((x.samples().diff(dim=axis) != 0).any())


def matrices(m: Model, left: Any, right: Any) -> Any:
    """The product of operands with at least two axes."""
    if not is_of_samples(right) and all(each == 1 for each in dims_of(right)[:-2]):
        matrix = right.at(right.indices.reshape(right.indices.shape[-2:]))
        return linear(m, Arguments(x=left, weight=transposed(matrix), bias=None))
    if (
        not is_of_samples(left)
        and is_of_samples(right)
        and (len(dims_of(left)) == 2 or varies(right, -1))
    ):
        return transposed(matrices(m, transposed(right), transposed(left)))
    if not is_of_samples(left) and not is_of_samples(right):
        left = m.view(left)
    leading = torch.broadcast_shapes(left.indices.shape[:-2], right.indices.shape[:-2])
    left, right = (each.at(each.indices.expand(*leading, -1, -1)) for each in (left, right))
    if varies(left, -2):  # as einsum leaves them, with the samples among the rows
        if is_of_samples(right) or left.indices.shape[-2] % SAMPLES:
            raise MixesSamples
        order = left.samples().flatten(0, -2)[: left.indices.shape[-2], 0].argsort(stable=True)
        apart = left.indices[..., order, :].unflatten(-2, (SAMPLES, -1)).movedim(-3, 0)
        y = matrices(m, left.at(apart), right)
        return y.at(y.indices.movedim(0, -3).flatten(-3, -2)[..., order.argsort(), :])

    rows = Rows.of(right if is_of_samples(right) and not is_of_samples(left) else left, axes=2)
    is_turned = isinstance(right, View) and right.fastest_axis() == right.indices.ndim - 2
    inputs = [
        m.arranged(each, rows.gather(each.indices))
        for each in (left, transposed(right) if is_turned else right)
    ]
    shape = (*inputs[0].shape[:2], right.indices.shape[-1])
    layer = m.add("matmul", inputs, shape, transposed="right" if is_turned else "neither")
    return View(layer, rows.scatter(layer.indices()))


@operator("matmul", "bmm", "mm")
def matmul(m: Model, a: Arguments) -> Any:
    other = a.other if hasattr(a, "other") else a.mat2
    if (
        isinstance(a.x, Scores)
        and a.x.are_probabilities
        and (y := attend(m, a.x, m.operand(other)))
    ):
        return y
    if m.fuses and not isinstance(a.x, Weight) and not isinstance(other, Weight):
        (queries, first), (keys, second) = unscaled(m, a.x), unscaled(m, other)
        if all(is_of_samples(each) and each.indices.ndim > 2 for each in (queries, keys)):
            return Scores(queries, transposed(keys), first * second)
    left, right = m.operand(a.x), m.operand(other)
    if len(dims_of(left)) == 1:
        left = left.at(left.indices[None])
    if len(dims_of(right)) == 1:
        right = right.at(right.indices[:, None])
    y = matrices(m, left, right)
    return y.at(y.indices.reshape(a.shape))
