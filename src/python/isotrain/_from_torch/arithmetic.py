"""Activations, sums, products, concatenation and dropout."""

import math
from dataclasses import replace
from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.operands import Mask, Model, Scaled, Scores, Weight
from isotrain._from_torch.operators import (
    OPERATORS,
    Operator,
    operator,
    require,
)
from isotrain._from_torch.views import SAMPLES, Inexpressible, Rows, View, in_rows


def elementwise(op: str, **arguments: str) -> Operator:
    def translate(m: Model, a: Arguments) -> View:
        settings = {
            key: getattr(a, name) for key, name in arguments.items() if getattr(a, name) is not None
        }
        require(all(map(is_number, settings.values())), "its constants are tensors")
        return m.each(op, m.view(a.x), **settings)

    return translate


SAME_NAMES = "abs cos exp floor hardsigmoid hardswish log relu rsqrt sigmoid silu sin sqrt tanh"
OPERATORS |= {op: elementwise(op) for op in SAME_NAMES.split()}

OPERATORS |= {
    "clamp": elementwise("clamp", min="min", max="max"),
    "clip": elementwise("clamp", min="min", max="max"),
    "clamp_min": elementwise("clamp", min="min"),
    "hardtanh": elementwise("clamp", min="min_val", max="max_val"),
    "leaky_relu": elementwise("leaky_relu", slope="negative_slope"),
    "relu6": lambda m, a: m.each("clamp", m.view(a.x), min=0, max=6),
    "gelu": lambda m, a: m.each("gelu_tanh" if a.approximate == "tanh" else "gelu", m.view(a.x)),
    "reciprocal": lambda m, a: m.each("power", m.view(a.x), exponent=-1),
    "maximum": lambda m, a: combined(m, "maximum", m.view(a.x), a.other),
    "minimum": lambda m, a: combined(m, "minimum", m.view(a.x), a.other),
    "neg": lambda m, a: multiplied(m, a.x, -1),
    "mul": lambda m, a: multiplied(m, a.x, a.other),
    "square": lambda m, a: multiplied(m, a.x, a.x),
    "add": lambda m, a: added(m, a.x, multiplied(m, a.other, a.alpha)),
    "sub": lambda m, a: added(m, a.x, multiplied(m, a.other, -a.alpha)),
    "rsub": lambda m, a: added(m, a.other, multiplied(m, a.x, -a.alpha)),
}


@operator("elu")
def elu(m: Model, a: Arguments) -> View:
    require(a.scale == a.input_scale == 1, "it is scaled")
    return m.each("elu", m.view(a.x), alpha=a.alpha)


@operator("softplus")
def softplus(m: Model, a: Arguments) -> View:
    require(a.beta == 1 and a.threshold >= 20, "it has a beta or a threshold of its own")
    return m.each("softplus", m.view(a.x))


@operator("pow")
def power(m: Model, a: Arguments) -> Any:
    require(is_number(a.exponent), "its exponent is a tensor")
    if a.exponent not in (2, 3):
        return m.each("power", m.view(a.x), exponent=a.exponent)
    squared = multiplied(m, a.x, a.x)
    return squared if a.exponent == 2 else multiplied(m, squared, a.x)


@operator("div")
def divide(m: Model, a: Arguments) -> Any:
    require(getattr(a, "rounding_mode", None) is None, "it rounds")
    if is_constant(a.other):
        return multiplied(m, a.x, Weight(None, 1 / a.other.value()))
    if not is_number(a.other):
        return combined(m, "divide", m.view(a.x), a.other)
    require(a.other != 0, "it divides by zero")
    return multiplied(m, a.x, 1 / a.other)


def is_number(x: Any) -> bool:
    return isinstance(x, int | float)


def is_constant(x: Any) -> bool:
    return isinstance(x, Weight) and not x.tensor.requires_grad


def are_open_scores(x: Any) -> bool:
    return isinstance(x, Scores) and not x.are_probabilities


def is_scalar(x: Any) -> bool:
    return is_constant(x) and x.indices.ndim == 0 and x.tensor.numel() == 1 and not x.tensor.is_meta


def last_if_simpler(x: Any, y: Any) -> tuple[Any, Any]:
    """Two operands that commute, with a number, a weight or a mask second."""
    x, y = (float(each.tensor) if is_scalar(each) else each for each in (x, y))
    return (y, x) if is_number(x) or (isinstance(x, Weight | Mask) and not is_number(y)) else (x, y)


def multiplied(m: Model, x: Any, y: Any) -> Any:
    if is_number(y) and y == 1:
        return x
    x, y = last_if_simpler(x, y)
    if isinstance(y, Mask):
        return drop_path(m, m.view(x), y)
    if not is_number(y):
        return combined(m, "multiply", m.view(x), y)
    if is_number(x):
        return x * y
    if is_constant(x):
        return Weight(None, x.value() * y)
    if isinstance(x, Scaled):
        return Scaled(x.view, x.factor * y)
    if isinstance(x, Mask) or (are_open_scores(x) and x.bias is None and y > 0):
        return replace(x, factor=x.factor * y)
    return Scaled(m.view(x), y)


def added(m: Model, x: Any, y: Any) -> View | Scores:
    x, y = last_if_simpler(x, y)
    if isinstance(x, Scores) and is_constant(y) and not y.tensor.is_meta and not y.value().any():
        return x  # a mask that hides nothing
    if are_open_scores(y):
        x, y = y, x
    if are_open_scores(x) and not is_number(y):
        bias = y if isinstance(y, Weight) else m.view(y)
        return replace(x, bias=bias if x.bias is None else summed_biases(m, x.bias, bias))
    if not is_number(y):
        return combined(m, "add", m.view(x), y)
    view, factor = unscaled(m, x)
    return view if (factor, y) == (1, 0) else m.each("affine", view, factor=factor, term=y)


def summed_biases(m: Model, x: View | Weight, y: View | Weight) -> View | Weight:
    if isinstance(x, Weight) and isinstance(y, Weight) and is_constant(x) and is_constant(y):
        return Weight(None, x.value() + y.value())
    first, second = last_if_simpler(x, y)
    return combined(m, "add", m.view(first), second)


def combined(m: Model, op: str, x: View, other: Any) -> View:
    """Element by element, with broadcasting."""
    y = other if isinstance(other, Weight) else m.view(other)
    first, second = torch.broadcast_tensors(x.indices, y.indices)
    x = x.at(first)
    if isinstance(y, Weight):
        x = m.whole(x)
        channels = x.source.shape[2]
        is_by_channel = y.tensor.numel() == channels and torch.equal(second, x.indices % channels)
        if is_by_channel and op in ("add", "multiply"):
            by_channel = "shift" if op == "add" else "scale"
            return m.each(by_channel, x, weight=m.name_of(y), shape=list(y.tensor.shape) or [1])
        y = m.repeated(y, x.samples())
    else:
        y = y.at(second)
    # The later one is likelier to lie as the next layer wants it.
    leader = m.whole(max(x, y, key=lambda view: (view.is_whole, view.source.number)))
    inputs = [m.beside(leader, each) for each in (x, y)]
    return View(m.add(op, inputs), leader.indices)


@operator("cat", "concat", "concatenate", "stack")
def concatenate(m: Model, a: Arguments) -> View:
    axis = a.dim % len(a.shape)
    parts = [each if isinstance(each, Weight) else m.view(each) for each in a.x]
    parts = [
        each.at(each.indices.unsqueeze(axis)) if each.indices.ndim < len(a.shape) else each
        for each in parts
    ]
    first = m.view(next((each for each in parts if isinstance(each, View)), None))
    samples = first.samples().narrow(axis, 0, 1)
    views = [m.repeated(each, samples) if isinstance(each, Weight) else each for each in parts]
    # Along any other axis than the channels, those after it become part of a row.
    by_channels = axis == first.fastest_axis() or (axis == 1 and len(a.shape) == 4)
    views = [
        x.at(x.indices.movedim(axis, -1) if by_channels else x.indices.flatten(axis)) for x in views
    ]
    rows = Rows.of(views[parts.index(first)])
    inputs = [m.rows(x, rows) for x in views]
    height, width, _ = inputs[parts.index(first)].shape
    inputs = [m.dense(each, each.indices().view(SAMPLES, height, width, -1)) for each in inputs]
    y = in_rows(
        m.add("concatenate", inputs, (height, width, sum(each.shape[2] for each in inputs))), rows
    )
    return y.at(y.indices.movedim(-1, axis) if by_channels else y.indices.reshape(a.shape))


def drops(m: Model, rate: float) -> bool:
    require(m.training, "it drops in eval mode too")
    require(rate < 1, "it drops everything")
    return m.drops


def dropped(m: Model, op: str, x: View, rate: float) -> View:
    return m.each(op, x, rate=rate) if drops(m, rate) else x


@operator("dropout")
def dropout(m: Model, a: Arguments) -> Any:
    if not a.train or a.p == 0:
        return a.x
    if isinstance(a.x, Scores) and a.x.are_probabilities and not a.x.dropout:
        return replace(a.x, dropout=a.p)
    return dropped(m, "dropout", m.view(a.x), a.p)


@operator("empty", "new_empty")
def empty(m: Model, a: Arguments) -> Mask:
    return Mask(tuple(a.shape))


@operator("bernoulli")
def bernoulli(m: Model, a: Arguments) -> Mask:
    require(isinstance(a.x, Mask) and is_number(getattr(a, "p", None)), "it is no drop-path")
    return Mask(a.x.shape, a.p)


def drop_path(m: Model, x: View, mask: Mask) -> View:
    by_sample = mask.shape == (SAMPLES, *[1] * (x.indices.ndim - 1)) and not x.samples()[0].any()
    if mask.keeps is None or not by_sample or not math.isclose(mask.keeps * mask.factor, 1):
        raise Inexpressible(
            "its mask is not drop-path's: one draw for each sample, scaled to keep the mean"
        )
    return dropped(m, "drop_path", x, round(1 - mask.keeps, 15))


def unscaled(m: Model, x: Any) -> tuple[View, float]:
    return (x.view, x.factor) if isinstance(x, Scaled) else (m.view(x), 1)
