"""The table of PyTorch's operators. Each function takes the arguments by their names in the
operator's schema, with `x` for the first, and `shape` for that of the result. One that returns
NotImplemented leaves the operator to its decomposition."""

from collections.abc import Callable
from types import SimpleNamespace as Arguments
from typing import Any, TypeAlias

from isotrain._from_torch.operands import Model
from isotrain._from_torch.views import Inexpressible

Operator: TypeAlias = Callable[[Model, Arguments], Any]
OPERATORS: dict[str, Operator] = {}
"""By name, without the `_` of those that work in place."""


def operator(*names: str) -> Callable[[Operator], Operator]:
    def register(function: Operator) -> Operator:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def require(holds: object, reason: str) -> None:
    if not holds:
        raise Inexpressible(reason)


def image_shape(a: Arguments) -> tuple[int, int, int]:
    return a.shape[2], a.shape[3], a.shape[1]
