"""Attention, as one operator of PyTorch's or as two products around a softmax."""

import math
from dataclasses import replace
from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.arithmetic import added, unscaled
from isotrain._from_torch.operands import Model, Scores, Weight, is_known, is_of_samples
from isotrain._from_torch.operators import operator
from isotrain._from_torch.views import SAMPLES, Layer, Rows, View

HIDING = -1e4
"""A score this low gets no weight."""


def masked(scores: Scores, shown: View | Weight) -> Scores:
    """Only a constant mask may be added to another."""
    if isinstance(shown, Weight) and is_known(shown) and shown.value().all():
        return scores
    if isinstance(scores.shown, Weight) and isinstance(shown, Weight):
        shown = Weight(None, shown.value() & scores.shown.value())
    return replace(scores, shown=shown)


@operator("scaled_dot_product_attention")
def attention(m: Model, a: Arguments) -> Any:
    (queries, first), (keys, second) = unscaled(m, a.x), unscaled(m, a.key)
    if not (is_of_samples(queries) and is_of_samples(keys)):
        return NotImplemented
    scale = queries.indices.shape[-1] ** -0.5 if a.scale is None else a.scale
    scores: Any = Scores(
        queries, keys, first * second * scale, is_causal=a.is_causal, dropout=a.dropout_p
    )
    if a.attn_mask is not None and a.types["attn_mask"] == torch.bool:
        scores = masked(scores, m.operand(a.attn_mask))
    elif a.attn_mask is not None and (mask := m.operand(a.attn_mask)).indices.ndim > 0:
        scores = added(m, scores, mask)
    return attend(m, scores, m.view(a.value)) or NotImplemented


def by_head(m: Model, extra: View | Weight, scores: Scores, heads: Rows) -> Layer:
    """A bias or a mask, with a matrix for each head or one for all."""
    shape = (*scores.queries.indices.shape[:-1], scores.keys.indices.shape[-2])
    indices = heads.gather(extra.indices.expand(shape))
    if torch.equal(indices, indices[:, :1].expand_as(indices)):
        indices = indices[:, :1]
    return m.arranged(extra, indices)


def without_infinities(scores: Scores) -> Scores:
    """Where a constant bias is minus infinity, it is a mask."""
    if not isinstance(scores.bias, Weight) or not is_known(scores.bias):
        return scores
    bias = scores.bias.value()
    if isinstance(scores.shown, View) or not (hidden := bias.isneginf()).any():
        return scores
    rest = bias.masked_fill(hidden, 0)
    return masked(
        replace(scores, bias=Weight(None, rest) if rest.any() else None), Weight(None, ~hidden)
    )


def fits_a_layer(m: Model, scores: Scores, values: Any) -> bool:
    if not is_of_samples(values) or (scores.dropout and not m.training) or scores.dropout == 1:
        return False
    queries, keys = scores.queries.indices.shape, scores.keys.indices.shape
    extras = [each.indices.shape for each in (scores.bias, scores.shown) if each is not None]
    shape = (*queries[:-1], keys[-2])
    has_groups = (
        len(queries) == len(keys) == 4
        and queries[0] == keys[0] == SAMPLES
        and queries[1] % keys[1] == 0
    )
    return (
        len(queries) > 2
        and keys[:-1] == values.indices.shape[:-1]
        and (queries[:-2] == keys[:-2] or has_groups)
        and torch.broadcast_shapes(shape, *extras) == shape
    )


def attend(m: Model, scores: Scores, values: Any) -> View | None:
    if not fits_a_layer(m, scores, values):
        return None
    scores = without_infinities(scores)
    parts = [scores.queries, scores.keys, values]
    leading = scores.queries.indices.shape[:-2]
    tokens, head_width = scores.queries.indices.shape[-2:]
    if not math.isclose(rest := scores.factor * head_width**0.5, 1, rel_tol=1e-7):
        parts[0] = m.each("affine", parts[0], factor=rest)

    orders = [Rows.of(values, axes=2)] * 3
    if any(each.indices.shape[:-2] != leading for each in parts):  # heads share their keys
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
    if scores.dropout:
        settings["dropout"] = scores.dropout
    heads, width = indices[0].shape[-1] // head_width, values.indices.shape[-1]
    layer = m.add("attention", inputs, (1, tokens, heads * width), **settings)
    return View(
        layer,
        orders[0].scatter(layer.indices().view(SAMPLES, tokens, heads, width).transpose(1, 2)),
    )
