"""What an operator of PyTorch's may be given, beside a view of a layer."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from isotrain._from_torch.views import SAMPLES, Inexpressible, Layer, Layers, View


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

    picked = at

    def value(self) -> torch.Tensor:
        return self.tensor if self.view is None else self.tensor.flatten()[self.view]


@dataclass(eq=False)
class Scaled:
    """A view times a number, which attention may yet take for its own scale."""

    view: View
    factor: float
    computed: View | None = None
    divisor: float | None = None
    """If it is a quotient, which must be exact where it is rounded down."""

    @property
    def indices(self) -> torch.Tensor:
        return self.view.indices

    def at(self, indices: torch.Tensor) -> Scaled:
        return Scaled(self.view.at(indices), self.factor, divisor=self.divisor)


@dataclass(eq=False)
class Pending:
    """Part of a pattern that has a layer of its own."""

    plain: Callable[[], Any] | None = field(default=None, init=False)
    """Computes it by other layers, if the rest of the pattern does not follow."""


@dataclass(eq=False)
class Scores(Pending):
    """Queries times keys, on their way to attention."""

    queries: View
    keys: View
    factor: float
    are_probabilities: bool = False
    biases: tuple[View | Weight, ...] = ()
    shown: View | Weight | None = None
    """A mask that is true where a query sees a key."""
    is_causal: bool = False
    dropout: float = 0


@dataclass(eq=False)
class Mask(Pending):
    """On its way to drop-path: empty, then drawn with the probability `keeps`, then scaled."""

    shape: tuple[int, ...]
    keeps: float | None = None
    factor: float = 1


def is_number(x: Any) -> bool:
    return isinstance(x, int | float)


def is_constant(x: Any) -> bool:
    return isinstance(x, Weight) and not x.tensor.requires_grad


def is_known(x: Any) -> bool:
    """Whether it is a constant whose values can be read."""
    return is_constant(x) and not x.tensor.is_meta


def is_of_samples(x: Any) -> bool:
    return isinstance(x, View) and not x.source.is_shared


def without_repeats(indices: torch.Tensor) -> torch.Tensor:
    """Of copies x height x width x channels, with the length 1 where a layer may broadcast it."""
    for axis in (1, 2, 3):
        if torch.equal((first := indices.narrow(axis, 0, 1)).expand_as(indices), indices):
            indices = first
    return indices


class Model(Layers):
    """Layers, with the weights that they name."""

    def __init__(
        self,
        *,
        training: bool,
        held: Collection[str] = (),
        copies: bool = False,
        computed: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.training = training
        self.copies = self.gathers = copies
        """Whether a reshape that no view can stand for becomes a layer at once."""
        self.held = set(held)
        """The running means of the BatchNorms that are in eval mode while their weights train."""
        self.computed = set(computed)
        """The weights that no product may take as they are, since it would reorder them."""
        self.observed: set[str] = set()
        """The running statistics that training moves."""
        self.fuses = True
        """Whether an operator may start a pattern."""
        self.is_exact = False
        """Whether the operator at hand must stay in fp32, as integers and losses do."""
        self.limits: dict[Layer, dict[str, int]] = {}
        """For the inputs and targets that are indices, the keys that say which are valid."""

    def operand(self, x: Any) -> Any:
        """A view, a weight or a number."""
        if isinstance(x, Scaled):
            x.computed = x.computed or self.each("affine", x.view, factor=x.factor)
            return x.computed
        if isinstance(x, Pending):
            assert x.plain is not None
            return self.operand(x.plain())
        return x

    def view(self, x: Any) -> View:
        """What is repeated along a first axis as long as the batch counts as the samples' own."""
        x = self.operand(x)
        if is_of_samples(x):
            return x
        indices = x.indices
        if indices.ndim > 1 and len(indices) == SAMPLES and self.are_alike(x, indices):
            first = self.shared(x.at(indices[:1]))
            return self.of_samples(first, torch.arange(SAMPLES).view(-1, *[1] * (indices.ndim - 1)))
        return self.shared(x)

    def shared(self, x: View | Weight) -> View:
        if isinstance(x, View):
            return x
        if is_constant(x):
            values = x.value()
            layer = self.table(values.reshape(1, -1, values.shape[-1] if values.ndim else 1))
            return View(layer, layer.indices().view(values.shape))
        dims = list(x.tensor.shape) or [1]
        shape = (math.prod(dims[:-2]), [1, *dims][-2], dims[-1])
        layer = self.add("parameter", [], shape, weight=self.name_of(x), shape=dims)
        if len(dims) > len(shape):
            layer = self.add("rearrange", [layer], shape=list(shape))
        layer.is_picked_from = True
        return View(layer, x.indices, is_whole=x.view is None)

    def of_samples(self, x: View, samples: torch.Tensor) -> View:
        """A shared view as an activation, in which each element belongs to one of `samples`."""
        copy = self.add("copy", [x.source])
        copy.is_picked_from = True
        return View(copy, x.indices + samples * copy.elements, is_whole=False)

    @staticmethod
    def are_alike(x: View | Weight, indices: torch.Tensor) -> bool:
        """Whether the first and the last of these indices of a shared operand give the same."""
        if torch.equal(indices[0], indices[-1]):
            return True
        if not isinstance(x, Weight) or not is_known(x):
            return False
        return torch.equal(x.tensor.flatten()[indices[0]], x.tensor.flatten()[indices[-1]])

    def repeats_for_samples(self, x: View | Weight) -> bool:
        """Whether a shared operand's first axis is copies of its start, as many as the samples."""
        if x.indices.ndim == 0 or len(x.indices) % SAMPLES:
            return False
        return self.are_alike(x, x.indices.unflatten(0, (SAMPLES, -1)))

    def each(self, op: str, x: View, **settings: Any) -> View:
        if is_of_samples(x) or not self.repeats_for_samples(x):
            return super().each(op, x, **settings)
        y = self.each(op, x.at(x.indices[: len(x.indices) // SAMPLES]), **settings)
        return y.picked(torch.cat([y.indices] * SAMPLES))

    def arranged(self, x: View | Weight, indices: torch.Tensor) -> Layer:
        """As `dense`, for an operand that the samples may share."""
        if isinstance(x, View) and not x.source.is_shared:
            return self.dense(x.source, indices)
        is_unknown = is_constant(x) and not is_known(x)
        if not is_unknown and not self.are_alike(x, indices):
            raise Inexpressible(
                "it treats a sample by its place in the batch, or mixes the samples"
            )
        if isinstance(x, Weight) and is_constant(x):
            return self.table(x.tensor.flatten()[indices[0]])
        return self.dense(self.shared(x).source, indices[:1])

    def name_of(self, weight: Weight) -> str:
        if weight.name is None:
            return self.new_constant(weight.tensor)
        self.weights[weight.name] = weight.tensor
        return weight.name

    def is_stored(self, weight: Any) -> bool:
        """Whether a layer can name it as its weight."""
        return isinstance(weight, Weight) and (weight.view is None or is_constant(weight))

    def stored(self, weight: Any, otherwise: torch.Tensor | None = None) -> str:
        if weight is None and otherwise is not None:
            weight = Weight(None, otherwise)
        if not self.is_stored(weight):
            raise Inexpressible("its weight is computed or reshaped; give it a parameter as it is")
        return self.name_of(weight if weight.view is None else Weight(None, weight.value()))

    def may_repeat(self, x: Any) -> bool:
        """Whether `repeated` takes it: that layer rounds, and files hold only finite numbers."""
        if not isinstance(x, Weight) or self.is_exact:
            return False
        return not is_known(x) or bool(x.tensor.isfinite().all())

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
        layer.is_picked_from = True
        return View(layer, weight.indices + samples * layer.elements, is_whole=False)

    def limit(self, indices: View | Weight, below: int, ignored: int | None = None) -> None:
        """Lets a session check an input or a target, if it serves as indices."""
        if not isinstance(indices, View) or indices.source.op not in ("input", "target"):
            return
        if 2 * len(indices.indices.unique()) > SAMPLES * indices.source.elements:
            known = self.limits.setdefault(indices.source, {"below": below})
            known["below"] = min(known["below"], below)
            if ignored is not None:
                known["ignored"] = ignored
