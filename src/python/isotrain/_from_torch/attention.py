"""Attention, as one operator of PyTorch's or as two products around a softmax."""

import math
from dataclasses import replace
from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.arithmetic import (
    added,
    are_open_scores,
    drops,
    is_constant,
    is_number,
    unscaled,
)
from isotrain._from_torch.operands import Model, Scores, Weight
from isotrain._from_torch.operators import operator, require
from isotrain._from_torch.views import SAMPLES, Layer, Rows, View, in_rows
from isotrain._from_torch.weighted import linear

HIDING = -1e4
"""A score this low gets no weight."""


@operator("matmul", "bmm", "mm")
def matmul(m: Model, a: Arguments) -> View | Scores:
    other = a.other if hasattr(a, "other") else a.mat2
    if isinstance(other, Weight):
        matrix = Weight(other.name, other.tensor)
        is_transposed = matrix.tensor.ndim == 2 and torch.equal(other.indices, matrix.indices.T)
        require(is_transposed, "its weight is not outputs x inputs; use nn.Linear, or x @ weight.T")
        return linear(m, Arguments(x=a.x, weight=matrix, bias=None, shape=a.shape))
    if isinstance(a.x, Scores) and a.x.are_probabilities:
        return attend(m, a.x, m.view(other))
    (queries, first), (keys, second) = unscaled(m, a.x), unscaled(m, other)
    require(min(queries.indices.ndim, keys.indices.ndim) > 2, "it mixes the samples of a batch")
    return Scores(queries, keys.at(keys.indices.mT), first * second)


@operator("softmax")
def softmax(m: Model, a: Arguments) -> View | Scores:
    axis = a.dim % len(a.shape)
    if are_open_scores(a.x) and axis == len(a.shape) - 1:
        probabilities: Scores = replace(a.x, are_probabilities=True)
        return probabilities
    x = m.view(a.x)
    x = x.at(x.indices.movedim(axis, -1))
    rows = Rows.of(x)
    y = in_rows(m.add("softmax", [m.rows(x, rows)]), rows)
    return y.at(y.indices.movedim(-1, axis))


def masked(scores: Scores, shown: torch.Tensor) -> Scores:
    if not shown.is_meta and shown.all():
        return scores
    earlier = shown if scores.shown is None else scores.shown.value()
    return replace(scores, shown=Weight(None, shown & earlier))


@operator("masked_fill")
def masked_fill(m: Model, a: Arguments) -> Scores:
    require(
        are_open_scores(a.x) and is_constant(a.mask) and is_number(a.value) and a.value <= HIDING,
        "it is taken only as a constant mask that hides scores of attention",
    )
    return masked(a.x, ~a.mask.value())


@operator("scaled_dot_product_attention")
def attention(m: Model, a: Arguments) -> View:
    (queries, first), (keys, second) = unscaled(m, a.x), unscaled(m, a.key)
    scale = queries.indices.shape[-1] ** -0.5 if a.scale is None else a.scale
    scores: Any = Scores(
        queries, keys, first * second * scale, is_causal=a.is_causal, dropout=a.dropout_p
    )
    if is_constant(a.attn_mask) and a.attn_mask.tensor.dtype == torch.bool:
        scores = masked(scores, a.attn_mask.value())
    elif a.attn_mask is not None:
        scores = added(m, scores, a.attn_mask)
    return attend(m, scores, m.view(a.value))


def by_head(m: Model, extra: View | Weight, scores: Scores, heads: Rows) -> Layer:
    """A bias or a mask, with a matrix for each head or one for all."""
    shape = (*scores.queries.indices.shape[:-1], scores.keys.indices.shape[-2])
    if isinstance(extra, Weight) and not is_constant(extra):
        extra = m.repeated(extra, scores.queries.samples()[..., :1])
    indices = heads.gather(extra.indices.expand(shape))
    if torch.equal(indices, indices[:, :1].expand_as(indices)):
        indices = indices[:, :1]
    if isinstance(extra, View):
        return m.dense(extra.source, indices)
    require(torch.equal(indices[0], indices[1]), "its mask is for a batch of one size")
    table = extra.tensor.flatten()[indices[0]]
    _, count, rows, columns = indices.shape
    return m.add(
        "constant",
        [],
        (count, rows, columns),
        weight=m.name_of(Weight(None, table)),
        shape=list(table.shape),
    )


def without_infinities(scores: Scores) -> Scores:
    """Where a constant bias is minus infinity, it is a mask."""
    if not isinstance(scores.bias, Weight) or not is_constant(scores.bias):
        return scores
    bias = scores.bias.value()
    if bias.is_meta or not (hidden := bias.isneginf()).any():
        return scores
    rest = bias.masked_fill(hidden, 0)
    return masked(replace(scores, bias=Weight(None, rest) if rest.any() else None), ~hidden)


def attend(m: Model, scores: Scores, values: View) -> View:
    scores = without_infinities(scores)
    parts = [scores.queries, scores.keys, values]
    leading = scores.queries.indices.shape[:-2]
    tokens, head_width = scores.queries.indices.shape[-2:]
    if not math.isclose(rest := scores.factor * head_width**0.5, 1, rel_tol=1e-7):
        parts[0] = m.each("affine", parts[0], factor=rest)

    orders = [Rows.of(values, axes=2)] * 3
    if any(each.indices.shape[:-2] != leading for each in parts):  # heads share their keys
        require(
            len(leading) == 2 and scores.keys.indices.shape[:-1] == values.indices.shape[:-1],
            "its queries, keys and values differ in their leading axes",
        )
        orders = [
            Rows(torch.arange(each.indices.shape[:2].numel()), each.indices.shape[:2])
            for each in parts
        ]
    indices = [
        order.gather(each.indices).transpose(1, 2).flatten(2)[:, None]
        for order, each in zip(orders, parts, strict=True)
    ]
    source = values.source
    if (
        len({each.shape for each in indices}) == 1
        and all(each.source is source for each in parts)
        and torch.equal((packed := torch.cat(indices, -1)).flatten(), source.indices().flatten())
    ):
        inputs = [m.dense(source, packed)]
    else:
        inputs = [m.dense(each.source, at) for each, at in zip(parts, indices, strict=True)]

    settings: dict[str, Any] = {"head_width": head_width}
    for key, extra in (("has_bias", scores.bias), ("has_mask", scores.shown)):
        if extra is not None:
            settings[key] = True
            inputs.append(by_head(m, extra, scores, orders[0]))
    if scores.is_causal:
        settings["causal"] = True
    if scores.dropout and drops(m, scores.dropout):
        settings["dropout"] = scores.dropout
    heads, width = indices[0].shape[-1] // head_width, values.indices.shape[-1]
    layer = m.add("attention", inputs, (1, tokens, heads * width), **settings)
    return View(
        layer,
        orders[0].scatter(layer.indices().view(SAMPLES, tokens, heads, width).transpose(1, 2)),
    )
