"""What an operator of PyTorch's may be given, beside a view of a layer."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from isotrain._from_torch.views import Inexpressible, Layers, View


@dataclass(eq=False)
class Weight:
    """A view of a parameter or a buffer, or of a constant, which has no name yet."""

    name: str | None
    tensor: torch.Tensor
    view: torch.Tensor | None = None
    """The indices of its elements, unless it is the tensor itself."""

    @property
    def indices(self) -> torch.Tensor:
        if self.view is None:
            return torch.arange(self.tensor.numel()).view(self.tensor.shape)
        return self.view

    def at(self, indices: torch.Tensor) -> Weight:
        return Weight(self.name, self.tensor, indices)

    def value(self) -> torch.Tensor:
        return self.tensor if self.view is None else self.tensor.flatten()[self.view]


@dataclass(eq=False)
class Scaled:
    """A view times a number, which attention may yet take for its own scale."""

    view: View
    factor: float
    computed: View | None = None

    @property
    def indices(self) -> torch.Tensor:
        return self.view.indices

    def at(self, indices: torch.Tensor) -> Scaled:
        return Scaled(self.view.at(indices), self.factor)


@dataclass(frozen=True)
class Scores:
    """Queries times keys, on their way to attention."""

    queries: View
    keys: View
    factor: float
    are_probabilities: bool = False
    bias: View | Weight | None = None
    shown: Weight | None = None
    """A mask that is true where a query sees a key."""
    is_causal: bool = False
    dropout: float = 0


@dataclass(frozen=True)
class Mask:
    """On its way to drop-path: empty, then drawn with the probability `keeps`, then scaled."""

    shape: tuple[int, ...]
    keeps: float | None = None
    factor: float = 1


class Model(Layers):
    """Layers, with the weights that they name."""

    def __init__(
        self, *, training: bool, drops: bool, held: Collection[str] = (), copies: bool = False
    ) -> None:
        super().__init__()
        self.training = training
        self.drops = drops
        self.copies = copies
        """Whether a reshape that no view can stand for becomes a layer at once."""
        self.held = set(held)
        """The running means of the BatchNorms that are in eval mode while their weights train."""
        self.weights: dict[str, torch.Tensor] = {}
        self.observed: set[str] = set()
        """The running statistics that training moves."""

    def view(self, x: Any) -> View:
        if isinstance(x, Scaled):
            x.computed = x.computed or self.each("affine", x.view, factor=x.factor)
            return x.computed
        if isinstance(x, View):
            return x
        if isinstance(x, Scores):
            raise Inexpressible(
                "a product of two activations is taken only as softmax(q k^T + bias) v"
            )
        if isinstance(x, Mask):
            raise Inexpressible("random numbers are taken only as dropout and drop-path")
        raise Inexpressible("it computes on weights alone; apply each to an activation")

    def name_of(self, weight: Weight) -> str:
        name = weight.name or f"{self.module}.constant_{len(self.weights)}".lstrip(".")
        self.weights[name] = weight.tensor
        return name

    def stored(self, weight: Any, otherwise: torch.Tensor | None = None) -> str:
        """The name of a layer's weight, which it must take as it is."""
        if weight is None and otherwise is not None:
            weight = Weight(None, otherwise)
        if not isinstance(weight, Weight) or weight.view is not None:
            raise Inexpressible("its weight is computed or reshaped; give it a parameter as it is")
        return self.name_of(weight)

    def repeated(self, weight: Weight, samples: torch.Tensor) -> View:
        """A weight as an activation, in which each element belongs to one of `samples`."""
        shape = list(weight.tensor.shape) or [1]
        layer = self.add(
            "weight",
            [],
            (1, math.prod(shape[:-1]), shape[-1]),
            weight=self.name_of(weight),
            shape=shape,
        )
        return View(layer, weight.indices + samples * layer.elements, is_whole=False)
