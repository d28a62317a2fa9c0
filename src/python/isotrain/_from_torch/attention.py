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


def reshaped(scores: Scores, shape: torch.Size) -> Scores | None:
    """With other leading axes, as for a mask of windows."""
    queries, keys = scores.queries.indices.shape, scores.keys.indices.shape
    before = (*queries[:-1], keys[-2])
    extras = [each.indices.shape for each in extras_of(scores)]
    if queries[:-2] != keys[:-2] or shape[-2:] != before[-2:] or len(shape) < 3:
        return None
    if torch.broadcast_shapes(before, *extras) != before:
        return None

    def like_scores(x: Any) -> Any:
        return x.at(x.indices.expand(before).reshape(shape))

    return replace(
        scores,
        queries=scores.queries.at(scores.queries.indices.reshape(*shape[:-2], *queries[-2:])),
        keys=scores.keys.at(scores.keys.indices.reshape(*shape[:-2], *keys[-2:])),
        biases=tuple(map(like_scores, scores.biases)),
        shown=scores.shown and like_scores(scores.shown),
    )


def extras_of(scores: Scores) -> list[View | Weight]:
    return [each for each in (*scores.biases, scores.shown) if each is not None]


def by_head(m: Model, extra: View | Weight, scores: Scores, rows: Rows, windows: int) -> Layer:
    """A bias or a mask, with a matrix for each window or one for all, and the same of the heads."""
    shape = (*scores.queries.indices.shape[:-1], scores.keys.indices.shape[-2])
    indices = rows.gather(extra.indices.expand(shape)).unflatten(1, (windows, -1))
    for axis in (1, 2):
        if torch.equal((first := indices.narrow(axis, 0, 1)).expand_as(indices), indices):
            indices = first
    layer = m.arranged(extra, indices.flatten(1, 2))
    if indices.shape[1] == 1:
        return layer
    return m.add("rearrange", [layer], shape=list(indices.shape[1:]))


def without_infinities(scores: Scores) -> Scores:
    """Where a constant bias is minus infinity, it is a mask."""
    biases: list[Any] = []
    for term in scores.biases:
        bias: Any = term
        may_hide = (
            isinstance(bias, Weight) and is_known(bias) and not isinstance(scores.shown, View)
        )
        if not may_hide or not (hidden := bias.value().isneginf()).any():
            biases.append(bias)
            continue
        scores = masked(scores, Weight(None, ~hidden))
        if (rest := bias.value().masked_fill(hidden, 0)).any():
            biases.append(Weight(None, rest))
    return replace(scores, biases=tuple(biases))


def count_windows(values: View, rows: Rows) -> int:
    """The heads of one window start in one row of their source."""
    starts = rows.gather(values.indices)[0, :, 0, 0] // values.source.shape[2]
    lengths = starts.unique_consecutive(return_counts=True)[1]
    has_whole_tokens = values.source.shape[2] > values.indices.shape[-1]
    return len(lengths) if has_whole_tokens and (lengths == lengths[0]).all() else 1


def fits_a_layer(m: Model, scores: Scores, values: Any) -> bool:
    if not is_of_samples(values) or (scores.dropout and not m.training) or scores.dropout == 1:
        return False
    queries, keys = scores.queries.indices.shape, scores.keys.indices.shape
    extras = [each.indices.shape for each in extras_of(scores)]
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


def packed(
    m: Model, parts: list[View], indices: list[torch.Tensor], in_any_order: bool
) -> list[Layer]:
    """One layer for queries, keys and values, if together they are all of their source."""
    source = parts[0].source
    if len({each.shape for each in indices}) > 1 or any(x.source is not source for x in parts):
        return []
    together = torch.cat(indices, -1)
    found = together.flatten().sort().values if in_any_order else together.flatten()
    return [m.dense(source, together)] if torch.equal(found, source.indices().flatten()) else []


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
    windows = count_windows(values, orders[0]) if extras_of(scores) else 1
    if any(each.indices.shape[:-2] != leading for each in parts):  # heads share their keys
        windows, orders = (
            1,
            [
                Rows(torch.arange(each.indices.shape[:2].numel()), each.indices.shape[:2])
                for each in parts
            ],
        )
    indices = [
        order.gather(each.indices).unflatten(1, (windows, -1)).transpose(2, 3).flatten(3)
        for order, each in zip(orders, parts, strict=True)
    ]
    inputs = packed(m, parts, indices, in_any_order=windows > 1) or [
        m.dense(each.source, at) for each, at in zip(parts, indices, strict=True)
    ]

    settings: dict[str, Any] = {"head_width": head_width}
    heads, width = indices[0].shape[-1] // head_width, values.indices.shape[-1]
    if scores.biases:
        first, *others = (by_head(m, each, scores, orders[0], windows) for each in scores.biases)
        for each in others:
            first = m.add("add", [first, each], (windows * heads, *first.shape[1:]))
        settings["has_bias"] = True
        inputs.append(first)
    if scores.shown is not None:
        settings["has_mask"] = True
        inputs.append(by_head(m, scores.shown, scores, orders[0], windows))
    if scores.is_causal:
        settings["causal"] = True
    if scores.dropout:
        settings["dropout"] = scores.dropout
    layer = m.add("attention", inputs, (windows, tokens, heads * width), **settings)
    by_heads = layer.indices().unflatten(3, (heads, width)).transpose(2, 3).flatten(1, 2)
    return View(layer, orders[0].scatter(by_heads))
