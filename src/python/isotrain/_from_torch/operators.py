"""The table of PyTorch's operators. Each function takes the arguments by their names in the
operator's schema, with `x` for the first, and `shape` for that of the result."""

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


def square(sides: list[int], what: str) -> int:
    require(len(set(sides)) == 1, f"its {what} is {tuple(sides)}, and only square ones are taken")
    return sides[0]


def image_shape(a: Arguments) -> tuple[int, int, int]:
    return a.shape[2], a.shape[3], a.shape[1]
