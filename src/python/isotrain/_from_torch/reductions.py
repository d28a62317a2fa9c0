"""Sums, maxima, softmax and cross-entropy along axes of a sample."""

import math
from dataclasses import replace
from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.arithmetic import are_open_scores, mapped
from isotrain._from_torch.logic import compared
from isotrain._from_torch.operands import Model, Scaled, Scores, is_of_samples
from isotrain._from_torch.operators import operator, require
from isotrain._from_torch.views import Lines, MixesSamples, Rows, View, in_rows

NO_REDUCTION = 0


def along_last(x: View, a: Arguments) -> View:
    """With the axes that the operator reduces as one, at the end."""
    given = getattr(a, "dim", None)
    axes = [given] if isinstance(given, int) else given or range(x.indices.ndim)
    if x.indices.ndim == 0:
        return x.at(x.indices[None])
    axes = sorted(axis % x.indices.ndim for axis in axes)
    return x.at(x.indices.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes)))


def reduced(m: Model, op: str, a: Arguments) -> View:
    x = along_last(m.view(a.x), a)
    lines = Lines(m, x if op == "amax" or not m.is_exact else m.each("widen", x), -1)
    y = lines.view(m.add(op, [lines.layer], lines.shape(1), axis=lines.axis))
    return y.at(y.indices.reshape(a.shape))


@operator("mean")
def mean(m: Model, a: Arguments) -> View:
    x = m.view(a.x)
    if m.is_exact or not is_of_samples(x):
        return reduced(m, "mean", a)
    x = along_last(x, a)
    rows = Rows.of(x)
    source = m.dense(x.source, rows.gather(x.indices).transpose(1, 2)[:, None], any_rows=True)
    means = m.add("adaptive_pool", [source], (1, 1, source.shape[2]))
    return View(means, rows.scatter(means.indices().flatten(1)).view(a.shape))


@operator("sum")
def total(m: Model, a: Arguments) -> View | Scaled:
    x = m.view(a.x)
    if m.is_exact or not is_of_samples(x):
        return reduced(m, "sum", a)
    return Scaled(mean(m, a), x.indices.numel() / math.prod(a.shape))


@operator("amax")
def largest(m: Model, a: Arguments) -> View:
    return reduced(m, "amax", a)


@operator("softmax", "_softmax", "_safe_softmax")
def softmax(m: Model, a: Arguments) -> View | Scores:
    axis = a.dim % len(a.shape)
    if are_open_scores(a.x) and axis == len(a.shape) - 1:
        probabilities: Scores = replace(a.x, are_probabilities=True)
        return probabilities
    lines = Lines(m, m.view(a.x), axis)
    return lines.view(m.add("softmax", [lines.layer], axis=lines.axis))


def whole_rows(x: View) -> torch.Tensor | None:
    """Which row of its source each row of a view is, if they all are."""
    channels = x.source.shape[2]
    if x.indices.shape[-1] != channels or (x.indices[..., 0] % channels).any():
        return None
    return x.indices[..., 0] // channels if (x.indices.diff() == 1).all() else None


@operator("cross_entropy_loss")
def cross_entropy(m: Model, a: Arguments) -> Any:
    if a.reduction != NO_REDUCTION:
        raise MixesSamples
    x, labels = m.view(a.x), m.view(a.target)
    if labels.indices.shape == x.indices.shape:
        return NotImplemented
    require(is_of_samples(x) and is_of_samples(labels), "its labels are not the samples' own")
    x = x.at(x.indices.movedim(1, -1))
    classes = x.indices.shape[-1]
    m.limit(labels, classes, a.ignore_index)
    is_ignored = compared(m, "equal", labels, a.ignore_index)
    labels = mapped(m, "where", compared(m, "greater", 0, labels), classes, labels)
    labels = mapped(m, "where", is_ignored, -1, labels)

    # Logits that are split by classes stay so only as they lie, so all of their rows are scored.
    taken = whole_rows(x)
    if taken is None or len(taken.unique()) < taken.numel():
        rows = Rows.of(x)
        x = in_rows(m.rows(x, rows), rows)
        taken = x.indices[..., 0] // classes
    height, width, _ = x.source.shape
    places = labels.source.indices()[..., :1, :1, :1].expand(-1, height, width, 1).clone()
    places.view(-1)[taken] = labels.indices
    inputs = [x.source, m.dense(labels.picked(places).source, places)]
    if a.weight is not None:
        weights = m.operand(a.weight)
        inputs.append(m.arranged(weights, weights.indices.view(1, 1, 1, -1)))
    layer = m.add("cross_entropy", inputs, (height, width, 1), smoothing=a.label_smoothing)
    return View(layer, taken, is_whole=taken.numel() == places.numel())
