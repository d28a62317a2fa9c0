"""The table of decompositions."""

from collections.abc import Callable
from typing import Any

DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}
"""By name, as `OPERATORS`. Each gets the operator itself first."""


def decomposition(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        DECOMPOSITIONS.update(dict.fromkeys(names, function))
        return function

    return register


def simply(name: str, function: Callable[..., Any]) -> None:
    DECOMPOSITIONS[name] = lambda _, *arguments: function(*arguments)
