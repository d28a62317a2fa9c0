"""Concatenation, padding, and assignments to a part of a tensor."""

from dataclasses import replace
from types import SimpleNamespace as Arguments
from typing import Any

import torch
from torch.nn import functional as F

from isotrain._from_torch.arithmetic import mapped
from isotrain._from_torch.logic import converted
from isotrain._from_torch.operands import Model, Weight, is_constant, is_known, is_of_samples
from isotrain._from_torch.operators import operator, require
from isotrain._from_torch.views import SAMPLES, Lines, MixesSamples, Rows, View, in_rows


def as_part(m: Model, x: View | Weight, first: View, axis: int) -> View:
    if is_of_samples(x) or not is_of_samples(first):
        return m.shared(x)
    samples = first.samples().narrow(axis, 0, 1)
    if x.indices.ndim > 1 and len(x.indices) == SAMPLES and not torch.equal(*x.indices):
        x = x.at(x.indices[:1].expand_as(x.indices)) if m.are_alike(x, x.indices) else x
    return (
        m.repeated(x, samples)
        if isinstance(x, Weight) and m.may_repeat(x)
        else m.of_samples(m.shared(x), samples)
    )


def joined_flat(m: Model, parts: list[View], axis: int) -> View:
    """Along an axis that the samples lie on."""
    parts = [m.whole(each) for each in parts]
    if not all(map(is_of_samples, parts)):
        raise MixesSamples
    inputs = [m.dense(each.source, each.source.indices().view(SAMPLES, 1, 1, -1)) for each in parts]
    layer = m.add("concatenate", inputs, (1, 1, sum(each.elements for each in inputs)))
    places, start = [], 0
    for each in parts:
        places.append(each.indices % each.source.elements + each.samples() * layer.elements + start)
        start += each.source.elements
    layer.is_picked_from = True
    return View(layer, torch.cat(places, axis))


@operator("cat", "concat", "concatenate", "stack")
def concatenate(m: Model, a: Arguments) -> View:
    axis = a.dim % len(a.shape)
    parts = [each for each in map(m.operand, a.x) if each.indices.numel()]
    parts = [
        each.at(each.indices.unsqueeze(axis)) if each.indices.ndim < len(a.shape) else each
        for each in parts
    ]
    if not any(map(is_of_samples, parts)):
        parts = [each if is_constant(each) else m.view(each) for each in parts]
    first = max((each for each in parts if isinstance(each, View)), key=is_of_samples)
    place = parts.index(first)
    if first.has_samples_along(axis):
        return joined_flat(m, [m.view(each) for each in parts], axis)
    # Along any other axis than the channels, those after it become part of a row.
    by_channels = axis == first.fastest_axis() or (axis == 1 and len(a.shape) == 4)
    if is_of_samples(first) and (first.samples().flatten(axis).diff() != 0).any():
        by_channels = True
    views = [as_part(m, each, first, axis) for each in parts]
    views = [
        x.at(x.indices.movedim(axis, -1) if by_channels else x.indices.flatten(axis)) for x in views
    ]
    rows = Rows.of(views[place])
    inputs = [m.rows(x, rows) for x in views]
    height, width, _ = inputs[place].shape
    inputs = [m.dense(each, each.indices().view(rows.copies, height, width, -1)) for each in inputs]
    y = in_rows(
        m.add("concatenate", inputs, (height, width, sum(each.shape[2] for each in inputs))), rows
    )
    return y.at(y.indices.movedim(-1, axis) if by_channels else y.indices.reshape(a.shape))


def padded(m: Model, x: View, axis: int, before: int, after: int, value: float = 0) -> View:
    """A negative margin is cut off."""
    length = x.indices.shape[axis] + min(before, 0) + min(after, 0)
    x = x.at(x.indices.narrow(axis, max(-before, 0), length))
    before, after = max(before, 0), max(after, 0)
    if before + after == 0:
        return x
    lines = Lines(m, x, axis)
    margins = {"before": before, "after": after, "value": min(max(value, -(2.0**127)), 2.0**127)}
    shape = lines.shape(before + length + after)
    return lines.view(m.add("pad", [lines.layer], shape, axis=lines.axis, **margins))


@operator("pad", "constant_pad_nd")
def pad(m: Model, a: Arguments) -> View:
    x = m.view(a.x)
    if getattr(a, "mode", "constant") != "constant":
        return x.picked(F.pad(x.indices.double(), a.pad, a.mode).long())
    y = x
    for axis, (before, after) in enumerate(zip(a.pad[::2], a.pad[1::2], strict=True)):
        y = padded(m, y, -1 - axis, before, after, a.value or 0)
    if not a.value and list(a.pad[:2]) == list(a.pad[2:]) and 0 <= a.pad[0] <= a.pad[1]:
        return replace(y, unpadded=(x, a.pad[0], a.pad[1]))
    return y


def assigned(m: Model, old: Any, new: Any, places: torch.Tensor) -> Any:
    """`old`, but where `places` is not negative, that element of `new`."""
    old, new, is_new = m.operand(old), m.operand(new), places >= 0
    if not is_new.any():
        return old
    if is_of_samples(new) and not is_new.all():
        # What is not chosen must yet be an element of the right sample.
        require(is_of_samples(old) or len(places) % SAMPLES == 0, "it mixes the samples of a batch")
        halves = torch.arange(places.numel()).view(places.shape) * SAMPLES // places.numel()
        fillers = torch.stack([new.samples().argmin(), new.samples().argmax()])
        places = torch.where(
            is_new, places, fillers[old.samples() if is_of_samples(old) else halves]
        )
    moved = new.picked(new.indices.flatten()[places.clamp(min=0)])
    if is_new.all():
        return moved
    if is_constant(old) and is_constant(new):
        return Weight(None, torch.where(is_new.to(old.tensor.device), moved.value(), old.value()))
    return mapped(m, "where", Weight(None, is_new), moved, old)


@operator("copy", "fill")
def copy(m: Model, a: Arguments) -> Any:
    source = m.operand(a.src if hasattr(a, "src") else a.value)
    if not isinstance(source, View | Weight):
        source = Weight(None, torch.tensor(source))
    if is_constant(source):
        source = Weight(None, source.value().to(a.types["x"]))
    else:
        source = converted(m, source, a.types.get("src") or a.types["value"], a.types["x"])
    return source.at(source.indices.expand(a.shape))


@operator("zero")
def zero(m: Model, a: Arguments) -> Any:
    return copy(m, Arguments(value=0.0, **vars(a)))


@operator("index_put")
def index_put(m: Model, a: Arguments) -> Any:
    require(not a.accumulate, "it accumulates")
    given = [each for each in a.indices if each is not None]
    if not all(map(is_known, given)):
        return NotImplemented
    values = m.operand(a.values)
    places = torch.full(a.shape, -1)
    numbers = torch.arange(values.indices.numel()).view(values.indices.shape)
    torch.ops.aten.index_put_(places, [each and each.value() for each in a.indices], numbers)
    return assigned(m, a.x, values, places)
