"""Indexing with tensors. Constant indices give a view, and the others a gather."""

from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.arithmetic import added, mapped
from isotrain._from_torch.logic import compared
from isotrain._from_torch.operands import Model, Weight, is_known, is_of_samples
from isotrain._from_torch.operators import operator, require
from isotrain._from_torch.views import Rows, View


def rows_of(m: Model, table: View | Weight, index: View | Weight) -> View:
    """Of a table of ... x rows x width, by an index of ... x picks."""
    if not is_of_samples(table) and not is_of_samples(index):
        table = m.view(table)
    if isinstance(table, View) and (is_of_samples(table) or not is_of_samples(index)):
        rows = Rows.of(table, axes=2)
    else:
        assert isinstance(index, View)
        rows = Rows.of(index)
    tables = m.arranged(table, rows.gather(table.indices))
    picks = m.arranged(index, rows.gather(index.indices)[:, None])
    layer = m.add("gather", [tables, picks], (tables.shape[0], picks.shape[2], tables.shape[2]))
    layer.is_shared = rows.copies == 1
    return View(layer, rows.scatter(layer.indices()))


def taken_along(m: Model, x: View | Weight, axis: int, index: View | Weight) -> View:
    """As torch.gather. The axes along which the index repeats are taken as rows."""
    axis %= x.indices.ndim
    shape = index.indices.shape
    x = x.at(x.indices[tuple(slice(None if each == axis else n) for each, n in enumerate(shape))])
    wide = [
        each
        for each in range(axis + 1, len(shape))
        if (index.indices.narrow(each, 0, 1) == index.indices).all()
    ]
    order = [
        *(each for each in range(len(shape)) if each != axis and each not in wide),
        axis,
        *wide,
    ]
    kept = len(shape) - len(wide)
    table, picks = (each.indices.permute(order) for each in (x, index))
    y = rows_of(
        m,
        x.at(table.reshape(*table.shape[:kept], -1)),
        index.at(picks.reshape(*picks.shape[:kept], -1)[..., 0]),
    )
    return y.at(y.indices.reshape(picks.shape).permute(torch.tensor(order).argsort().tolist()))


def selected(m: Model, x: View | Weight, axis: int, index: View | Weight) -> View:
    """The axes of the index take the place of `axis`."""
    axis %= x.indices.ndim
    moved = x.indices.movedim(axis, 0)
    if is_of_samples(index) and not is_of_samples(x):
        assert isinstance(index, View)
        column = index.at(index.indices[..., None])
        rows = Rows.of(column)
        table = m.arranged(x, moved.reshape(1, 1, len(moved), -1))
        picks = m.dense(index.source, rows.gather(column.indices).mT[:, None])
        layer = m.add("gather", [table, picks], (1, picks.elements, table.shape[2]))
        y = View(layer, rows.scatter(layer.indices()[:, 0]))
        picked = y.indices.reshape(*index.indices.shape, *moved.shape[1:])
        axes = range(index.indices.ndim)
        return y.at(picked.movedim(list(axes), [each + axis for each in axes]))
    before, after = x.indices.shape[:axis], x.indices.shape[axis + 1 :]
    spread = index.indices.reshape(-1, *[1] * len(after)).expand(*before, -1, *after)
    y = taken_along(m, x, axis, index.at(spread))
    return y.at(y.indices.reshape(*before, *index.indices.shape, *after))


def checked(index: Weight, length: int) -> torch.Tensor:
    values = index.value()
    require(((values >= 0) & (values < length)).all(), f"an index is not from 0 to {length - 1}")
    return values.long()


@operator("gather")
def gather(m: Model, a: Arguments) -> View | Weight:
    x, index = m.operand(a.x), m.operand(a.index)
    if is_known(index):
        return x.picked(x.indices.gather(a.dim, checked(index, x.indices.shape[a.dim])))
    m.limit(index, x.indices.shape[a.dim])
    return taken_along(m, x, a.dim, index)


@operator("index_select")
def index_select(m: Model, a: Arguments) -> View | Weight:
    x, index = m.operand(a.x), m.operand(a.index)
    if is_known(index):
        return x.picked(x.indices.index_select(a.dim, checked(index, x.indices.shape[a.dim])))
    m.limit(index, x.indices.shape[a.dim])
    return selected(m, x, a.dim, index)


@operator("index", "_unsafe_index")
def subscript(m: Model, a: Arguments) -> View | Weight:
    x = m.operand(a.x)
    given = {axis: m.operand(each) for axis, each in enumerate(a.indices) if each is not None}
    known = [each.value() if is_known(each) else None for each in a.indices]
    unknown = [axis for axis, each in given.items() if not is_known(each)]
    if not unknown:
        try:
            return x.picked(torch.ops.aten.index(x.indices, known))
        except IndexError as error:
            require(False, str(error))
    require(len(unknown) == 1, "it has several indices that depend on the input")
    (axis,) = unknown
    length, index = x.indices.shape[axis], m.view(given[axis])
    index = mapped(m, "where", compared(m, "greater", 0, index), added(m, index, length), index)
    if len(given) == 1:
        return selected(m, x, axis, index)
    # The other indices are taken first, with all that this one might choose.
    shape = torch.broadcast_shapes(*(each.indices.shape for each in given.values()))
    known[axis] = torch.arange(length).view(-1, *[1] * len(shape))
    start = min(given) if max(given) - min(given) < len(given) else 0
    choices = x.picked(torch.ops.aten.index(x.indices, known).movedim(start, start + len(shape)))
    rest = len(a.shape) - start - len(shape)
    picks = index.indices.expand(shape).reshape(*shape, *[1] * rest).expand(a.shape)
    y = taken_along(m, choices, start + len(shape), index.at(picks.unsqueeze(start + len(shape))))
    return y.at(y.indices.reshape(a.shape))


@operator("embedding")
def embedding(m: Model, a: Arguments) -> Any:
    require(not a.scale_grad_by_freq, "it scales gradients by how often an index occurs in a batch")
    table, given = m.operand(a.x), m.operand(a.indices)
    rows, width = (
        table.tensor.shape if m.is_stored(table) and table.view is None else table.indices.shape
    )
    if is_known(given):
        checked(given, rows)
    m.limit(given, rows)
    index = m.view(given)
    if m.is_stored(table):
        index = m.whole(index)
        picks = m.dense(index.source, index.source.indices().view(index.source.copies, 1, 1, -1))
        shape = (1, picks.elements, width)
        layer = m.add("embedding", [picks], shape, rows=rows, width=width, weight=m.stored(table))
        y = View(layer, index.indices[..., None] * width + torch.arange(width))
    else:
        y = selected(m, table, 0, index)
    if a.padding_idx < 0:
        return y
    is_padding = compared(m, "equal", index, a.padding_idx)
    return mapped(m, "where", is_padding.at(is_padding.indices[..., None]), m.each("detach", y), y)
