"""Comparisons, choices and casts. Integers and truth values are kept in fp32."""

from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.arithmetic import are_open_scores, exactly, mapped
from isotrain._from_torch.attention import HIDING, masked
from isotrain._from_torch.operands import Model, Weight, is_constant, is_known, is_number
from isotrain._from_torch.operators import OPERATORS, operator
from isotrain._from_torch.views import View


def compared(m: Model, op: str, x: Any, y: Any, negated: bool = False) -> View:
    truth = m.each("widen", mapped(m, op, x, y))
    return m.each("affine", truth, factor=-1, term=1) if negated else truth


def is_true(m: Model, x: Any) -> Any:
    if is_number(x):
        return x != 0
    return Weight(None, x.value() != 0) if is_constant(x) else compared(m, "equal", x, 0, True)


OPERATORS |= {
    "gt": lambda m, a: compared(m, "greater", a.x, a.other),
    "lt": lambda m, a: compared(m, "greater", a.other, a.x),
    "le": lambda m, a: compared(m, "greater", a.x, a.other, negated=True),
    "ge": lambda m, a: compared(m, "greater", a.other, a.x, negated=True),
    "eq": lambda m, a: compared(m, "equal", a.x, a.other),
    "ne": lambda m, a: compared(m, "equal", a.x, a.other, negated=True),
    "logical_not": lambda m, a: compared(m, "equal", a.x, 0),
    "logical_and": lambda m, a: mapped(m, "minimum", is_true(m, a.x), is_true(m, a.other)),
    "logical_or": lambda m, a: mapped(m, "maximum", is_true(m, a.x), is_true(m, a.other)),
    "logical_xor": lambda m, a: compared(m, "equal", is_true(m, a.x), is_true(m, a.other), True),
}


def converted(m: Model, x: Any, before: torch.dtype, after: torch.dtype) -> Any:
    if after == torch.bool and before != after:
        return is_true(m, x)
    if after.is_floating_point or not before.is_floating_point:
        return x
    x = m.each("detach", m.each("widen", exactly(m, x)))
    size = m.each("floor", m.each("abs", x))
    return mapped(m, "where", x, size, m.each("affine", size, factor=-1))


@operator("where")
def where(m: Model, a: Arguments) -> Any:
    return mapped(m, "where", a.x, a.self, a.other) if hasattr(a, "other") else NotImplemented


@operator("masked_fill")
def masked_fill(m: Model, a: Arguments) -> Any:
    if are_open_scores(a.x) and is_known(a.mask) and is_number(a.value) and a.value <= HIDING:
        shown = ~a.mask.value()
        if shown.any(-1).all() and (a.x.shown is None or is_constant(a.x.shown)):
            return masked(a.x, Weight(None, shown))
    return mapped(m, "where", a.mask, a.value, a.x)
