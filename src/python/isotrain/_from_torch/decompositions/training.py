"""Dropout, attention and losses."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from isotrain._from_torch.decompositions.table import decomposition


@decomposition("dropout", "feature_dropout")
def dropout(op: Any, x: Tensor, rate: float, is_on: bool) -> Tensor:
    if not is_on or rate in (0, 1):
        return x * (0 if is_on and rate == 1 else 1)
    like = (
        x
        if op._opname.startswith("dropout")
        else x[(slice(None),) * 2 + (slice(1),) * (x.ndim - 2)]
    )
    return torch.where(torch.rand_like(like) < rate, 0, x / (1 - rate))


@decomposition("scaled_dot_product_attention")
def attention(_: Any, queries: Tensor, keys: Tensor, values: Tensor, *rest: Any) -> Tensor:
    mask, rate, is_causal, scale, shares_heads = rest
    if shares_heads:
        keys, values = (
            each.repeat_interleave(queries.shape[-3] // each.shape[-3], -3)
            for each in (keys, values)
        )
    scores = queries @ keys.mT * (queries.shape[-1] ** -0.5 if scale is None else scale)
    mask = torch.ones(scores.shape[-2:]).tril().bool() if is_causal else mask
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    return F.dropout(scores.softmax(-1), rate) @ values


def with_reduction(losses: Tensor, reduction: int) -> Tensor:
    return losses.mean() if reduction == 1 else losses.sum() if reduction == 2 else losses


@decomposition("binary_cross_entropy_with_logits")
def binary_cross_entropy(
    _: Any, x: Tensor, target: Tensor, weight: Any, positive: Any, reduction: int
) -> Tensor:
    losses = (1 - target) * F.softplus(x) + target * F.softplus(-x) * (
        1 if positive is None else positive
    )
    return with_reduction(losses if weight is None else losses * weight, reduction)


@decomposition("xlogy")
def times_logarithm(_: Any, x: Any, y: Tensor) -> Tensor:
    return x * torch.where(torch.as_tensor(x) == 0, 1, y).log()
