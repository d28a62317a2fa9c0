"""Activations, sums and products, element by element."""

import math
from dataclasses import replace
from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.operands import (
    Mask,
    Model,
    Scaled,
    Scores,
    Weight,
    is_constant,
    is_known,
    is_number,
    is_of_samples,
    without_repeats,
)
from isotrain._from_torch.operators import OPERATORS, Operator, operator, require
from isotrain._from_torch.views import SAMPLES, Inexpressible, NotStrided, View, in_order

SOFTPLUS_IS_LINEAR = 20
"""From here on, in fp32."""


def mapped(m: Model, op: str, *given: Any) -> View:
    """A layer of several operands, which are broadcast."""
    operands = [m.operand(each) for each in given]
    shape = torch.broadcast_shapes(
        *(each.indices.shape for each in operands if not is_number(each))
    )
    operands = [
        each if is_number(each) else each.at(each.indices.expand(shape)) for each in operands
    ]
    if not any(map(is_of_samples, operands)):
        tensors = [each for each in operands if not is_number(each)]
        if shape and all(m.repeats_for_samples(each) for each in tensors):
            half = shape[0] // SAMPLES
            y = mapped(
                m,
                op,
                *(each if is_number(each) else each.at(each.indices[:half]) for each in operands),
            )
            return y.picked(torch.cat([y.indices] * SAMPLES))
        if not any(isinstance(each, View) for each in tensors):
            trained = max(tensors, key=lambda each: not is_constant(each))
            operands = [m.shared(each) if each is trained else each for each in operands]
    # The later one is likelier to lie as the next layer wants it.
    leader = max(
        (each for each in operands if isinstance(each, View)),
        key=lambda view: (is_of_samples(view), view.is_whole, view.source.number),
    )
    whole = m.whole(leader)
    inputs = [
        whole.source
        if each is leader
        else m.number(each)
        if is_number(each)
        else m.arranged(each, without_repeats(in_order(whole, each.indices)))
        for each in operands
    ]
    return View(m.add(op, inputs, whole.source.shape), whole.indices)


def elementwise(op: str, **arguments: str) -> Operator:
    def translate(m: Model, a: Arguments) -> Any:
        settings = {
            key: getattr(a, name) for key, name in arguments.items() if getattr(a, name) is not None
        }
        if not all(is_number(each) and math.isfinite(each) for each in settings.values()):
            return NotImplemented
        return m.each(op, m.view(a.x), **settings)

    return translate


SAME_NAMES = "abs cos exp hardsigmoid hardswish log relu rsqrt sigmoid silu sin sqrt tanh"
OPERATORS |= {op: elementwise(op) for op in SAME_NAMES.split()}

OPERATORS |= {
    "clamp": elementwise("clamp", min="min", max="max"),
    "clip": elementwise("clamp", min="min", max="max"),
    "clamp_min": elementwise("clamp", min="min"),
    "clamp_max": elementwise("clamp", max="max"),
    "hardtanh": elementwise("clamp", min="min_val", max="max_val"),
    "leaky_relu": elementwise("leaky_relu", slope="negative_slope"),
    "relu6": lambda m, a: m.each("clamp", m.view(a.x), min=0, max=6),
    "gelu": lambda m, a: m.each("gelu_tanh" if a.approximate == "tanh" else "gelu", m.view(a.x)),
    "floor": lambda m, a: m.each("floor", exactly(m, a.x)),
    "reciprocal": lambda m, a: m.each("power", m.view(a.x), exponent=-1),
    "maximum": lambda m, a: mapped(m, "maximum", a.x, a.other),
    "minimum": lambda m, a: mapped(m, "minimum", a.x, a.other),
    "neg": lambda m, a: multiplied(m, a.x, -1),
    "mul": lambda m, a: multiplied(m, a.x, a.other),
    "square": lambda m, a: multiplied(m, a.x, a.x),
    "add": lambda m, a: added(m, a.x, multiplied(m, a.other, a.alpha)),
    "sub": lambda m, a: added(m, a.x, multiplied(m, a.other, -a.alpha)),
    "rsub": lambda m, a: added(m, a.other, multiplied(m, a.x, -a.alpha)),
}


@operator("elu")
def elu(m: Model, a: Arguments) -> Any:
    x = m.view(multiplied(m, a.x, a.input_scale))
    return multiplied(m, m.each("elu", x, alpha=a.alpha), a.scale)


@operator("softplus")
def softplus(m: Model, a: Arguments) -> Any:
    if a.threshold < SOFTPLUS_IS_LINEAR:
        return NotImplemented
    return multiplied(m, m.each("softplus", m.view(multiplied(m, a.x, a.beta))), 1 / a.beta)


@operator("pow")
def power(m: Model, a: Arguments) -> Any:
    if not is_number(a.exponent):
        return NotImplemented
    if a.exponent not in (2, 3):
        return m.each("power", m.view(a.x), exponent=a.exponent)
    squared = multiplied(m, a.x, a.x)
    return squared if a.exponent == 2 else multiplied(m, squared, a.x)


@operator("div", "true_divide")
def divide(m: Model, a: Arguments) -> Any:
    if getattr(a, "rounding_mode", None) is not None:
        return NotImplemented
    if m.is_exact or not (is_constant(a.other) or is_number(a.other)):
        return mapped(m, "divide", a.x, a.other)
    if is_constant(a.other):
        return multiplied(m, a.x, Weight(None, 1 / a.other.value()))
    require(a.other != 0, "it divides by zero")
    quotient = multiplied(m, a.x, 1 / a.other)
    if isinstance(quotient, Scaled) and quotient is not a.x and not isinstance(a.x, Scaled):
        quotient.divisor = a.other
    return quotient


def exactly(m: Model, x: Any) -> View:
    is_quotient = isinstance(x, Scaled) and x.divisor is not None
    return mapped(m, "divide", x.view, x.divisor) if is_quotient else m.view(x)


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
    if isinstance(y, Mask) and is_drop_path(m, x := m.operand(x), y):
        assert y.keeps is not None
        return m.each("drop_path", x, rate=round(1 - y.keeps, 15))
    if not is_number(y):
        return combined(m, "multiply", x, y)
    if is_number(x):
        return x * y
    if not math.isfinite(y):
        return mapped(m, "multiply", x, y)
    if is_constant(x):
        return Weight(None, x.value() * y)
    if isinstance(x, Scaled):
        return Scaled(x.view, x.factor * y)
    if isinstance(x, Mask) or (are_open_scores(x) and not x.biases and y > 0):
        return replace(x, factor=x.factor * y)
    return Scaled(m.view(x), y)


def added(m: Model, x: Any, y: Any) -> View | Scores:
    x, y = last_if_simpler(x, y)
    if isinstance(x, Scores) and is_known(y) and not y.value().any():
        return x  # a mask that hides nothing
    if are_open_scores(y):
        x, y = y, x
    if are_open_scores(x) and not is_number(y) and x.shown is None:
        return replace(x, biases=(*x.biases, m.operand(y)))
    if not is_number(y):
        return combined(m, "add", x, y)
    if not math.isfinite(y):
        return mapped(m, "add", x, y)
    view, factor = unscaled(m, x)
    return view if (factor, y) == (1, 0) else m.each("affine", view, factor=factor, term=y)


def combined(m: Model, op: str, x: Any, y: Any) -> View:
    """A sum or a product, by the layers that fuse with convolutions and norms where it can be."""
    x, y = m.operand(x), m.operand(y)
    if is_of_samples(x) and (is_of_samples(y) or m.may_repeat(y)):
        try:
            return combined_densely(m, op, x, y)
        except NotStrided:
            raise
        except Inexpressible:
            pass
    return mapped(m, op, x, y)


def combined_densely(m: Model, op: str, x: View, y: View | Weight) -> View:
    first, second = torch.broadcast_tensors(x.indices, y.indices)
    x = x.at(first)
    if isinstance(y, Weight):
        x = m.whole(x)
        channels = x.source.shape[2]
        if y.tensor.numel() == channels and torch.equal(second, x.indices % channels):
            by_channel = "shift" if op == "add" else "scale"
            return m.each(by_channel, x, weight=m.name_of(y), shape=list(y.tensor.shape) or [1])
        y = m.repeated(y, x.samples())
    else:
        y = y.at(second)
    leader = m.whole(max(x, y, key=lambda view: (view.is_whole, view.source.number)))
    inputs = [m.dense(each.source, in_order(leader, each.indices)) for each in (x, y)]
    return View(m.add(op, inputs), leader.indices)


def is_drop_path(m: Model, x: Any, mask: Mask) -> bool:
    """Whether the mask has one draw for each sample, and is scaled to keep the mean."""
    return (
        m.training
        and is_of_samples(x)
        and mask.keeps is not None
        and math.isclose(mask.keeps * mask.factor, 1)
        and mask.shape == (SAMPLES, *[1] * (x.indices.ndim - 1))
        and not x.samples()[0].any()
    )


def unscaled(m: Model, x: Any) -> tuple[View, float]:
    return (x.view, x.factor) if isinstance(x, Scaled) else (m.view(x), 1)
