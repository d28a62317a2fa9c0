"""Traces an operator that has no layer into simpler ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from isotrain._from_torch.decompositions import DECOMPOSITIONS
from isotrain._from_torch.nodes import in_schema_order, name_of
from isotrain._from_torch.views import Inexpressible

TRACED: dict[str, GraphModule] = {}


def functional(op: Any) -> Any:
    """The twin of an operator that works in place."""
    if not op._schema.is_mutable or not op._opname.endswith("_") or op._opname.endswith("__"):
        return op
    return getattr(getattr(torch.ops.aten, op._opname[:-1], None), op._overloadname, op)


def has_own_formula(node: Node) -> bool:
    return node.target.namespace == "aten" and name_of(node) in DECOMPOSITIONS  # type: ignore[union-attr]


def formula_for(node: Node) -> Callable[..., Any]:
    """It takes the node's arguments."""
    op: Any = functional(node.target)
    if has_own_formula(node):
        own = DECOMPOSITIONS[name_of(node)]
        return lambda *args, **kwargs: own(op, *in_schema_order(node, args, kwargs).values())
    if op.namespace == "prims":
        implementation: Callable[..., Any] = op.impl_aten
        return implementation
    if op._can_decompose():
        return functools.partial(op.decompose)
    if op not in torch._decomp.decomposition_table:
        raise Inexpressible("isotrain has no such operator")
    return torch._decomp.decomposition_table[op]


def decomposed(node: Node) -> GraphModule:
    """A graph whose inputs are the node's, and whose output is a list of its results."""
    likes = [each.meta["val"] for each in node.all_input_nodes]
    numbers = {each: number for number, each in enumerate(node.all_input_nodes)}
    key = repr(
        (
            node.target,
            torch.fx.node.map_arg((node.args, node.kwargs), lambda each: [numbers[each]]),
            [(each.shape, each.dtype) for each in likes],
        )
    )
    if key in TRACED:
        return TRACED[key]
    formula = formula_for(node)

    def compute(*tensors: torch.Tensor) -> list[Any]:
        args: Any
        args, kwargs = torch.fx.node.map_arg(
            (node.args, node.kwargs), lambda each: tensors[numbers[each]]
        )
        result = formula(*args, **kwargs)
        if result is NotImplemented:
            raise Inexpressible("isotrain lacks this form of it")
        return list(result) if isinstance(result, list | tuple) else [result]

    try:
        examples = [torch.empty(each.shape, dtype=each.dtype) for each in likes]
        # Ours are written in the operators of a module, and PyTorch's in those below them.
        TRACED[key] = make_fx(compute, tracing_mode="fake", pre_dispatch=has_own_formula(node))(
            *examples
        )
    except (RuntimeError, TypeError, AssertionError) as error:
        raise Inexpressible("isotrain lacks this form of it") from error
    return TRACED[key]
