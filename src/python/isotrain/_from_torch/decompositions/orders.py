"""Extremes, sorting and scattering. Of equal elements, the first comes first."""

from typing import Any

import torch
from torch import Tensor

from isotrain._from_torch.decompositions.table import decomposition


@decomposition("argmax", "argmin")
def first_extreme(op: Any, x: Tensor, axis: int | None, keep: bool) -> Tensor:
    if axis is None:
        x, axis = x.flatten(), 0
    x = x.detach() if op._opname == "argmax" else -x.detach()
    places = torch.arange(x.shape[axis]).view(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return torch.where(x == x.amax(axis, keepdim=True), places, x.shape[axis] - 1).amin(axis, keep)


@decomposition("max", "min")
def extreme(op: Any, x: Tensor, axis: Any = None, keep: bool = False) -> Any:
    name = op._opname
    if torch.is_tensor(axis):
        return getattr(torch, f"{name}imum")(x, axis)
    if axis is None:
        return getattr(x, f"a{name}")()
    place = getattr(x, f"arg{name}")(axis, keepdim=True)
    places = torch.arange(x.shape[axis]).view(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return torch.where(places == place, x, 0).sum(axis, keep), place if keep else place.squeeze(
        axis
    )


def ordered(x: Tensor, axis: int, descending: bool, count: int) -> tuple[Tensor, Tensor]:
    """By comparing all pairs."""
    keys = (-x if descending else x).detach().movedim(axis, -1)
    places = torch.arange(keys.shape[-1])
    own, other = keys[..., None], keys[..., None, :]
    ranks = torch.where(other == own, places < places[:, None], other < own).sum(-1)
    order = (
        torch.where(ranks[..., None, :] == places[:count, None], places, 0)
        .sum(-1)
        .movedim(-1, axis)
    )
    return x.gather(axis, order), order


@decomposition("sort", "argsort")
def sort(op: Any, x: Tensor, *rest: Any) -> Any:
    axis, descending = rest[-2:]
    both = ordered(x, axis, descending, x.shape[axis])
    return both if op._opname == "sort" else both[1]


@decomposition("topk")
def top(_: Any, x: Tensor, count: int, axis: int, largest: bool, __: bool) -> Any:
    return ordered(x, axis, largest, count)


@decomposition("scatter", "scatter_add")
def scatter(op: Any, x: Tensor, axis: int, index: Tensor, source: Any, *reduction: Any) -> Any:
    axis %= x.ndim
    if reduction or any(n != x.shape[each] for each, n in enumerate(index.shape) if each != axis):
        return NotImplemented
    length = x.shape[axis]
    index = index.movedim(axis, -1)[..., None, :]
    hits = index == torch.arange(length)[:, None]
    if torch.is_tensor(source):
        source = source[tuple(map(slice, index.squeeze(-2).movedim(-1, axis).shape))]
        if op._opname.startswith("scatter_add"):
            return x + torch.where(hits, source.movedim(axis, -1)[..., None, :], 0).sum(-1).movedim(
                -1, axis
            )
        last = (hits * torch.arange(index.shape[-1])).amax(-1).movedim(-1, axis)
        source = source.gather(axis, last)
    return torch.where(hits.any(-1).movedim(-1, axis), source, x)


@decomposition("index_put")
def fill_by_mask(_: Any, x: Tensor, indices: list[Any], value: Tensor, __: bool) -> Any:
    mask = indices[0]
    if len(indices) > 1 or mask.dtype != torch.bool or value.ndim > x.ndim - mask.ndim:
        return NotImplemented
    return torch.where(mask.view(*mask.shape, *[1] * (x.ndim - mask.ndim)), value, x)
