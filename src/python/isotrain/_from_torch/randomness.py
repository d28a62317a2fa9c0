"""Dropout, and random numbers, which each sample draws for itself."""

import math
from dataclasses import replace
from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.arithmetic import added, mapped, multiplied
from isotrain._from_torch.operands import Mask, Model, Scores, Weight, is_number, is_of_samples
from isotrain._from_torch.operators import OPERATORS, operator, require
from isotrain._from_torch.views import SAMPLES, View


def drawn(m: Model, op: str, a: Arguments) -> View:
    """In the shape of the result."""
    like: Any = getattr(a, "x", None)
    if is_of_samples(like):
        whole = m.whole(like)
        shape = whole.source.shape
        return View(m.add(op, [], shape, shape=list(shape)), whole.indices)
    require(
        a.shape[:1] == (SAMPLES,),
        "it draws once for the whole batch; let the first axis be the batch",
    )
    shape = (1, math.prod(a.shape[1:-1]), a.shape[-1] if len(a.shape) > 1 else 1)
    layer = m.add(op, [], shape, shape=list(shape))
    return View(layer, layer.indices().view(a.shape))


def spread(m: Model, op: str, a: Arguments, start: Any, scale: Any) -> Any:
    return added(m, multiplied(m, drawn(m, op, a), scale), start)


OPERATORS |= {
    "rand": lambda m, a: drawn(m, "uniform", a),
    "rand_like": lambda m, a: drawn(m, "uniform", a),
    "randn": lambda m, a: drawn(m, "normal", a),
    "randn_like": lambda m, a: drawn(m, "normal", a),
    "uniform": lambda m, a: spread(m, "uniform", a, low := getattr(a, "from"), a.to - low),
    "normal": lambda m, a: spread(m, "normal", a, getattr(a, "mean", a.x), a.std),
}


@operator("randint")
def integers(m: Model, a: Arguments) -> View:
    low, high = (a.x, a.high) if hasattr(a, "high") else (0, a.x)
    steps = m.each("floor", m.view(multiplied(m, drawn(m, "uniform", a), high - low)))
    return m.each("affine", m.each("clamp", steps, max=high - low - 1), term=low)


@operator("empty", "new_empty", "empty_like")
def empty(m: Model, a: Arguments) -> Mask | Weight:
    return Mask(tuple(a.shape)) if m.fuses else Weight(None, torch.zeros(()).expand(a.shape))


@operator("bernoulli")
def bernoulli(m: Model, a: Arguments) -> Mask | View:
    chance = getattr(a, "p", a.x)
    if isinstance(a.x, Mask) and is_number(chance):
        return Mask(a.x.shape, chance)
    return mapped(m, "greater", chance, drawn(m, "uniform", a))


@operator("dropout")
def dropout(m: Model, a: Arguments) -> Any:
    if not a.train or a.p == 0:
        return a.x
    if not m.training or a.p == 1:
        return NotImplemented
    if isinstance(a.x, Scores) and a.x.are_probabilities and not a.x.dropout:
        return replace(a.x, dropout=a.p)
    x = m.view(a.x)
    require(is_of_samples(x), "it draws once for the whole batch")
    return m.each("dropout", x, rate=a.p)
