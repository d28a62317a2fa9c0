"""Attention, as one operator of PyTorch's or as two products around a softmax."""

import math
from dataclasses import replace
from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.arithmetic import is_constant, unscaled
from isotrain._from_torch.operands import Model, Scores, Weight
from isotrain._from_torch.operators import operator, require
from isotrain._from_torch.views import SAMPLES, Rows, View
from isotrain._from_torch.weighted import linear


@operator("matmul", "bmm", "mm")
def matmul(m: Model, a: Arguments) -> View | Scores:
    other = a.other if hasattr(a, "other") else a.mat2
    if isinstance(other, Weight):
        matrix = Weight(other.name, other.tensor)
        is_transposed = matrix.tensor.ndim == 2 and torch.equal(other.places, matrix.places.T)
        require(is_transposed, "its weight is not outputs x inputs; use nn.Linear, or x @ weight.T")
        return linear(m, Arguments(x=a.x, weight=matrix, bias=None, shape=a.shape))
    if isinstance(a.x, Scores) and a.x.are_probabilities:
        return attend(m, a.x, m.view(other))
    (queries, first), (keys, second) = unscaled(m, a.x), unscaled(m, other)
    require(min(queries.places.ndim, keys.places.ndim) > 2, "it mixes the samples of a batch")
    return Scores(queries, keys.at(keys.places.mT), first * second)


@operator("softmax")
def softmax(m: Model, a: Arguments) -> Scores:
    within = (
        isinstance(a.x, Scores)
        and not a.x.are_probabilities
        and a.dim % len(a.shape) == len(a.shape) - 1
    )
    require(
        within,
        "softmax is taken only within attention; return logits, since the loss applies it",
    )
    return replace(a.x, are_probabilities=True)


def hides_nothing(mask: Any) -> bool:
    if mask is None or not is_constant(mask) or mask.tensor.is_meta:
        return mask is None
    return bool(mask.value().all() if mask.tensor.dtype == torch.bool else not mask.value().any())


@operator("scaled_dot_product_attention")
def attention(m: Model, a: Arguments) -> View:
    require(hides_nothing(a.attn_mask) and not a.is_causal, "it has a mask")
    require(a.dropout_p == 0, "it drops attention's weights; set that rate to 0")
    (queries, first), (keys, second) = unscaled(m, a.x), unscaled(m, a.key)
    scale = queries.places.shape[-1] ** -0.5 if a.scale is None else a.scale
    return attend(m, Scores(queries, keys, first * second * scale, True), m.view(a.value))


def attend(m: Model, scores: Scores, values: View) -> View:
    parts = [scores.queries, scores.keys, values]
    require(
        len({each.places.shape for each in parts}) == 1,
        "its queries, keys and values differ in shape",
    )
    tokens, head_width = values.places.shape[-2:]
    if not math.isclose(rest := scores.factor * head_width**0.5, 1, rel_tol=1e-7):
        parts[0] = m.each("affine", parts[0], factor=rest)
    heads = Rows.of(values, axes=2)
    places = [heads.gather(each.places).transpose(1, 2).flatten(2)[:, None] for each in parts]
    packed = torch.cat(places, -1)
    source = values.source
    if all(each.source is source for each in parts) and torch.equal(
        packed.flatten(), source.places().flatten()
    ):
        inputs = [m.dense(source, packed)]
    else:
        inputs = [m.dense(each.source, at) for each, at in zip(parts, places, strict=True)]
    layer = m.add("attention", inputs, (1, tokens, places[0].shape[-1]), head_width=head_width)
    return View(
        layer, heads.scatter(layer.places().view(SAMPLES, tokens, -1, head_width).transpose(1, 2))
    )
