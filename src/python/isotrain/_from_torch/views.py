"""Follows PyTorch's tensors through a list of layers that keep theirs channels last.

A tensor that depends on the input is known by where each of its elements lies in one layer's
output. PyTorch's reshapes, transpositions and slices are applied to those indices, and cost nothing
until a layer needs the elements in another order than they have.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import torch

SAMPLES = 2
"""The batch that is traced: the smallest in which it shows whether samples stay apart."""


class Inexpressible(Exception):
    """With the reason."""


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
    rearranged: dict[Any, Layer] = field(default_factory=dict)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def indices(self) -> torch.Tensor:
        """Samples x height x width x channels."""
        return torch.arange(SAMPLES * self.elements).view(SAMPLES, *self.shape)


@dataclass(eq=False)
class View:
    source: Layer
    indices: torch.Tensor
    is_whole: bool = True
    """Whether it has each element of the source once."""

    def at(self, indices: torch.Tensor) -> View:
        return View(self.source, indices, self.is_whole and indices.numel() == self.indices.numel())

    def samples(self) -> torch.Tensor:
        return self.indices // self.source.elements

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
    return {"lengths": lengths or [1], "strides": strides or [1], "offset": offset}


@dataclass
class Rows:
    """A tensor's rows, which are its last axes, in the order of the source: sample by sample."""

    order: torch.Tensor
    leading: torch.Size

    @classmethod
    def of(cls, x: View, axes: int = 1) -> Rows:
        firsts = x.indices.flatten(-axes)[..., 0]
        if firsts.numel() % SAMPLES:
            raise Inexpressible("it mixes the samples of a batch")
        return cls(firsts.flatten().argsort(stable=True), firsts.shape)

    def gather(self, indices: torch.Tensor) -> torch.Tensor:
        """Samples x rows x the last axes."""
        last = indices.shape[len(self.leading) :]
        return indices.reshape(-1, *last)[self.order].view(SAMPLES, -1, *last)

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
        return Layer(op, inputs, shape or inputs[0].shape, settings, name, self.count)

    def dense(self, source: Layer, indices: torch.Tensor, any_rows: bool = False) -> Layer:
        """A layer whose output is those indices, which are samples x height x width x channels.
        With `any_rows`, the height and the width may be others."""
        first = indices[0].flatten()
        apart = len(indices) == SAMPLES and torch.equal(
            indices[1].flatten(), first + source.elements
        )
        if not apart:
            raise Inexpressible("it mixes the samples of a batch")
        _, height, width, channels = indices.shape
        shape = (height, width, channels)
        view = strided(first)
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
        moved = x.at(x.indices.movedim(axis, -1))
        rows = Rows.of(moved)
        result = in_rows(self.rows(moved, rows), rows)
        return result.at(result.indices.movedim(-1, axis))

    def copied(self, x: View) -> View:
        """In PyTorch's order, if its first axis is the batch."""
        if len(x.indices) != SAMPLES or x.samples()[0].any():
            return x
        layer = self.dense(x.source, x.indices.reshape(SAMPLES, 1, 1, -1))
        return View(layer, layer.indices().view(x.indices.shape))

    def beside(self, leader: View, x: View) -> Layer:
        """`x` in the order in which a whole view of the same shape lies."""
        indices = torch.empty(SAMPLES * leader.source.elements, dtype=torch.int64)
        indices[leader.indices.flatten()] = x.indices.flatten()
        return self.dense(x.source, indices.view(SAMPLES, *leader.source.shape))

    def each(self, op: str, x: View, **settings: Any) -> View:
        """A layer that treats all elements alike."""
        x = self.whole(x)
        return View(self.add(op, [x.source], **settings), x.indices)


def as_image(layer: Layer) -> View:
    return View(layer, layer.indices().permute(0, 3, 1, 2))


def in_rows(layer: Layer, rows: Rows) -> View:
    return View(layer, rows.scatter(layer.indices().flatten(1, 2)))


def entries(output: Layer) -> list[dict[str, Any]]:
    """All that a layer depends on, as a model file lists it."""
    needed = {output}
    waiting = [output]
    while waiting:
        fresh = set(waiting.pop().inputs) - needed
        needed |= fresh
        waiting += fresh
    first, *layers = sorted(needed, key=lambda layer: layer.number)
    names = {first: "input"}
    uses = {"input": 1}
    listed = []
    for before, layer in zip([first, *layers], layers, strict=False):
        uses[layer.name] = uses.get(layer.name, 0) + 1
        names[layer] = layer.name + (f"/{uses[layer.name]}" if uses[layer.name] > 1 else "")
        entry = {"name": names[layer], "op": layer.op, **layer.settings}
        if layer.inputs not in ([before], []):
            entry["inputs"] = [names[each] for each in layer.inputs]
        listed.append(entry)
    return listed
