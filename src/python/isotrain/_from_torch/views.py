"""Follows PyTorch's tensors through a list of layers that keep theirs channels last.

A tensor that depends on the input is known by where each of its elements lies in one layer's
output. PyTorch's reshapes, transpositions and slices are applied to those indices, and cost nothing
until a layer needs the elements in another order than they have. A layer that is computed from
weights alone is shared by the samples, and has one copy where the others have one for each sample.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import torch

SAMPLES = 2
"""The batch that is traced: the smallest in which it shows whether samples stay apart."""
MOST_AXES = 8
OF_EACH_SAMPLE = {"copy", "input", "normal", "target", "uniform", "weight"}
"""The ops that give each sample its own output, whatever their inputs. A copy is no layer of the
file, whose layers broadcast what the samples share."""


class Inexpressible(Exception):
    """With the reason."""


class MixesSamples(Inexpressible):
    def __init__(self) -> None:
        super().__init__(
            "it mixes the samples of a batch, and each must be computed by itself so that any "
            "layout can deal them out. That also rules out a loss that couples samples, as "
            "CLIP's does"
        )


class NotStrided(Inexpressible):
    """Smaller steps may yet express it."""


@dataclass(eq=False)
class Layer:
    op: str
    inputs: list[Layer]
    shape: tuple[int, int, int]
    settings: dict[str, Any]
    name: str
    number: int
    is_shared: bool = False
    is_picked_from: bool = False
    """Whether it has views that only a gather can take."""
    rearranged: dict[Any, Layer] = field(default_factory=dict)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def copies(self) -> int:
        return 1 if self.is_shared else SAMPLES

    def indices(self) -> torch.Tensor:
        """Copies x height x width x channels."""
        return torch.arange(self.copies * self.elements).view(self.copies, *self.shape)


@dataclass(eq=False)
class View:
    source: Layer
    indices: torch.Tensor
    is_whole: bool = True
    """Whether it has each element of the source once."""
    unpadded: tuple[View, int, int] | None = None
    """An image, and how many zeros this has before and after its rows and its columns."""

    def at(self, indices: torch.Tensor) -> View:
        return View(self.source, indices, self.is_whole and indices.numel() == self.indices.numel())

    def picked(self, indices: torch.Tensor) -> View:
        """With any of its elements, in any order."""
        self.source.is_picked_from = True
        return View(self.source, indices, is_whole=False)

    def samples(self) -> torch.Tensor:
        return self.indices // self.source.elements

    def has_samples_along(self, axis: int) -> bool:
        ends = (self.indices.select(axis, end) // self.source.elements for end in (0, -1))
        return not torch.equal(*ends)

    def fastest_axis(self) -> int:
        """The one along which neighbours are neighbours in the source, or else the last."""
        for axis, length in enumerate(self.indices.shape):
            corner = [0] * self.indices.ndim
            corner[axis] = min(length - 1, 1)
            if self.indices[tuple(corner)] - self.indices[(0,) * len(corner)] == 1:
                return axis
        return self.indices.ndim - 1


def strided(indices: torch.Tensor) -> dict[str, Any]:
    """The offset, lengths and strides that visit a row of indices."""
    offset = int(indices[0])
    rest = indices - offset
    lengths: list[int] = []
    strides: list[int] = []
    while len(rest) > 1:
        stride = int(rest[1])
        strays = rest != torch.arange(len(rest)) * stride
        length = int(strays.byte().argmax()) or len(rest)
        grid = rest.view(-1, length) if len(rest) % length == 0 else None
        if stride < 0 or grid is None or not torch.equal(grid, grid[:, :1] + grid[:1]):
            raise NotStrided("its operand's elements are in an order that no strides describe")
        lengths.insert(0, length)
        strides.insert(0, stride)
        rest = grid[:, 0].contiguous()
    reach = 0
    for stride, length in sorted(zip(strides, lengths, strict=True)):
        if 0 < stride <= reach or len(lengths) > MOST_AXES:
            raise NotStrided("its operand's elements overlap")
        reach += stride * (length - 1)
    return {"lengths": lengths or [1], "strides": strides or [1], "offset": offset}


def run_length(indices: torch.Tensor, elements: int) -> int:
    """The widest rows of a source that a row of indices takes whole."""
    starts = torch.cat([indices.new_zeros(1), (indices.diff() != 1).nonzero().flatten() + 1])
    return math.gcd(elements, len(indices), *torch.cat([starts, indices[starts]]).unique().tolist())


@dataclass
class Rows:
    """A tensor's rows, which are its last axes, in the order of the source: sample by sample."""

    order: torch.Tensor
    leading: torch.Size
    copies: int = SAMPLES

    @classmethod
    def of(cls, x: View, axes: int = 1) -> Rows:
        firsts = x.indices.flatten(-axes)[..., 0]
        if firsts.numel() % x.source.copies:
            raise MixesSamples
        return cls(firsts.flatten().argsort(stable=True), firsts.shape, x.source.copies)

    def gather(self, indices: torch.Tensor) -> torch.Tensor:
        """Samples x rows x the last axes."""
        last = indices.shape[len(self.leading) :]
        return indices.reshape(-1, *last)[self.order].view(self.copies, -1, *last)

    def scatter(self, indices: torch.Tensor) -> torch.Tensor:
        """The inverse, for a result with the same rows."""
        return indices.flatten(0, 1)[self.order.argsort()].view((*self.leading, *indices.shape[2:]))


class Layers:
    """A model's layers, as they are found."""

    def __init__(self) -> None:
        self.count = 0
        self.module = ""
        """The path of the one that is being read."""
        self.is_leaf = False
        self.gathers = False
        """Whether any view that no strides describe is gathered."""
        self.weights: dict[str, torch.Tensor] = {}
        self.constants: set[str] = set()
        """The weights that are none of the module's."""

    def add(
        self,
        op: str,
        inputs: list[Layer],
        shape: tuple[int, int, int] | None = None,
        /,
        **settings: Any,
    ) -> Layer:
        own = self.is_leaf and op not in ("rearrange", "weight")
        name = self.module if own and self.module else f"{self.module}.{op}".lstrip(".")
        self.count += 1
        is_shared = op not in OF_EACH_SAMPLE and all(each.is_shared for each in inputs)
        return Layer(op, inputs, shape or inputs[0].shape, settings, name, self.count, is_shared)

    def new_constant(self, tensor: torch.Tensor) -> str:
        name = f"{self.module}.constant_{len(self.weights)}".lstrip(".")
        self.weights[name] = tensor
        self.constants.add(name)
        return name

    def number(self, value: float) -> Layer:
        if math.isnan(value):
            return self.add("divide", [self.number(0)] * 2)
        given = str(value) if math.isinf(value) else float(value)
        return self.add("full", [], (1, 1, 1), shape=[1], value=given)

    def table(self, values: torch.Tensor) -> Layer:
        """A constant of height x width x channels. Files hold only finite numbers."""
        if not values.is_meta:
            for infinity in (math.inf, -math.inf):
                if (places := values == infinity).any():
                    rest = self.table(values.masked_fill(places, 0))
                    return self.add("where", [self.table(places), self.number(infinity), rest])
        height, width, channels = values.shape
        shape = (height, width, channels)
        return self.add("constant", [], shape, weight=self.new_constant(values), shape=list(shape))

    def dense(self, source: Layer, indices: torch.Tensor, any_rows: bool = False) -> Layer:
        """A layer whose output is those indices, which are copies x height x width x channels.
        With `any_rows`, the height and the width may be others."""
        first = indices[0].flatten()
        if len(indices) != source.copies or not (
            source.is_shared or torch.equal(indices[1].flatten(), first + source.elements)
        ):
            raise MixesSamples
        _, height, width, channels = indices.shape
        shape = (height, width, channels)
        try:
            view = strided(first)
        except NotStrided:
            if not (self.gathers or source.is_picked_from):
                raise
            run = run_length(first, source.elements)
            rows = self.dense(source, source.indices().view(source.copies, 1, -1, run))
            picks = self.table(first[::run].view(1, 1, -1) // run)
            source = self.add("gather", [rows, picks], (1, len(first) // run, run))
            view = {"lengths": [source.elements], "strides": [1], "offset": 0}
        if view == {"lengths": [source.elements], "strides": [1], "offset": 0}:
            if shape == source.shape or (any_rows and channels == source.shape[2]):
                return source
            view = {}
        key = repr((shape, view))
        if key not in source.rearranged:
            source.rearranged[key] = self.add(
                "rearrange", [source], shape, shape=list(shape), **view
            )
        return source.rearranged[key]

    def image(self, x: View) -> Layer:
        if x.indices.ndim != 4:
            raise Inexpressible("its input is no batch of images")
        return self.dense(x.source, x.indices.permute(0, 2, 3, 1))

    def rows(self, x: View, rows: Rows) -> Layer:
        """With the last axis for channels. Tokens come in one row, as attention needs them."""
        return self.dense(x.source, rows.gather(x.indices)[:, None], any_rows=x.indices.ndim > 3)

    def whole(self, x: View) -> View:
        if x.is_whole:
            return x
        axis = x.fastest_axis()
        if axis < 0 or x.has_samples_along(axis):
            column = x.at(x.indices[..., None])
            result = in_rows(self.rows(column, rows := Rows.of(column)), rows)
            return result.at(result.indices[..., 0])
        moved = x.at(x.indices.movedim(axis, -1))
        rows = Rows.of(moved)
        result = in_rows(self.rows(moved, rows), rows)
        return result.at(result.indices.movedim(-1, axis))

    def copied(self, x: View) -> View:
        """In PyTorch's order, if its first axis is the batch."""
        if x.source.is_shared or len(x.indices) != SAMPLES or x.samples()[0].any():
            return x
        layer = self.dense(x.source, x.indices.reshape(SAMPLES, 1, 1, -1))
        return View(layer, layer.indices().view(x.indices.shape))

    def each(self, op: str, x: View, **settings: Any) -> View:
        """A layer that treats all elements alike."""
        x = self.whole(x)
        return View(self.add(op, [x.source], **settings), x.indices)


def as_image(layer: Layer) -> View:
    return View(layer, layer.indices().permute(0, 3, 1, 2))


def in_rows(layer: Layer, rows: Rows) -> View:
    return View(layer, rows.scatter(layer.indices().flatten(1, 2)))


def in_order(leader: View, indices: torch.Tensor) -> torch.Tensor:
    """Indices of a whole view's shape, in the order in which that lies."""
    ordered = torch.empty(leader.indices.numel(), dtype=torch.int64)
    ordered[leader.indices.flatten()] = indices.flatten()
    return ordered.view(leader.source.copies, *leader.source.shape)


class Lines:
    """A tensor as a layer in which one of its axes is `axis`, and the others keep their order."""

    def __init__(self, m: Layers, x: View, axis: int) -> None:
        axis %= x.indices.ndim
        first = (0,) * x.indices.ndim
        steps = [
            int(
                x.indices[(*first[:each], min(length - 1, 1), *first[each + 1 :])]
                - x.indices[first]
            )
            for each, length in enumerate(x.indices.shape)
        ]
        inner = [
            each
            for each, step in enumerate(steps)
            if 0 < step < steps[axis] and not x.has_samples_along(each)
        ]
        inner.sort(key=lambda each: -steps[each])
        outer = [each for each in range(x.indices.ndim) if each != axis and each not in inner]
        self.order = [*outer, axis, *inner]
        self.inner = [x.indices.shape[each] for each in inner]
        moved = x.indices.permute(self.order)
        moved = moved.reshape(*moved.shape[: len(outer) + 1], -1)
        self.rows = Rows.of(x.at(moved), axes=2)
        self.axis = -2 if inner else -1
        indices = self.rows.gather(moved)
        self.layer = m.dense(x.source, indices if inner else indices[:, None, ..., 0])

    def shape(self, length: int) -> tuple[int, int, int]:
        height, width, channels = self.layer.shape
        return (height, length, channels) if self.inner else (height, width, length)

    def view(self, layer: Layer) -> View:
        """Of a layer that is like `layer`, but for the length of the axis."""
        indices = self.rows.scatter(
            layer.indices() if self.inner else layer.indices()[:, 0, ..., None]
        )
        indices = indices.view(*indices.shape[:-1], *self.inner)
        return View(layer, indices.permute(torch.tensor(self.order).argsort().tolist()))
