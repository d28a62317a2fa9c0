"""Translates one node of a trace."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch.fx import Node

from isotrain._from_torch.attention import reshaped
from isotrain._from_torch.logic import converted
from isotrain._from_torch.operands import Model, Pending, Scaled, Scores, Weight, is_constant
from isotrain._from_torch.operators import OPERATORS, require
from isotrain._from_torch.views import View

COPIES = {"_to_copy", "alias", "clone", "contiguous", "lift_fresh_copy", "to", "type_as"}
RESHAPES = {
    "_unsafe_view", "flatten", "reshape", "reshape_as", "squeeze", "unflatten", "unsqueeze",
    "view", "view_as"
}  # fmt: skip
MOVES = {
    "broadcast_to", "channel_shuffle", "chunk", "expand", "expand_as", "mT", "moveaxis",
    "movedim", "narrow", "numpy_T", "permute", "pixel_shuffle", "pixel_unshuffle", "repeat",
    "select", "slice", "split", "split_with_sizes", "swapaxes", "swapdims", "t", "tensor_split",
    "transpose", "unbind"
}  # fmt: skip
"""These only move elements, and so can be run on their indices."""
PICKS = {
    "_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "diagonal", "flip", "fliplr",
    "flipud", "repeat_interleave", "roll", "rot90", "tile", "unfold", "upsample_nearest1d",
    "upsample_nearest2d"
}  # fmt: skip
"""The same, in orders that strides may not describe."""
OF_SHAPES = {"full_like", "new_full", "new_ones", "new_zeros", "ones_like", "zeros_like"}


def name_of(node: Node) -> str:
    name: str = node.target._opname  # type: ignore[union-attr]
    return name if name.endswith("__") else name.removesuffix("_")


def in_schema_order(node: Node, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    assert isinstance(node.target, torch._ops.OpOverload)
    return {
        formal.name if number else "x": args[number]
        if number < len(args)
        else kwargs.get(formal.name, formal.default_value)
        for number, formal in enumerate(node.target._schema.arguments)
    }


def first_result(node: Node) -> torch.Tensor:
    result = node.meta["val"]
    first: torch.Tensor = result[0] if isinstance(result, list | tuple) else result
    return first


def arguments_of(node: Node, args: Any, kwargs: Mapping[str, Any]) -> SimpleNamespace:
    types = {
        key: each.meta["val"].dtype
        for key, each in in_schema_order(node, node.args, node.kwargs).items()
        if isinstance(each, Node)
    }
    return SimpleNamespace(
        **{**in_schema_order(node, args, kwargs), "shape": first_result(node).shape, "types": types}
    )


def constant(target: Any, args: Any, kwargs: Any) -> Any:
    found: list[torch.Tensor] = []

    def value_of(x: Any) -> Any:
        if isinstance(x, Weight):
            found.append(x.value().clone())
            return found[-1]
        return x

    def as_weight(x: Any) -> Any:
        return Weight(None, x) if torch.is_tensor(x) else x

    given = torch.fx.node.map_aggregate((args, kwargs), value_of)
    if len({each.device for each in found}) > 1:
        device = "meta" if any(each.is_meta for each in found) else "cpu"
        given = torch.fx.node.map_aggregate(
            given, lambda x: x.to(device) if torch.is_tensor(x) else x
        )
    values, named = given
    return torch.fx.node.map_aggregate(target(*values, **named), as_weight)


def detached(model: Model, x: Any) -> Any:
    is_tensor = isinstance(x, View | Scaled | Pending | Weight)
    return model.each("detach", model.view(x)) if is_tensor and not is_constant(x) else x


def cast(model: Model, node: Node, x: Any) -> Any:
    before, after = node.all_input_nodes[0].meta["val"].dtype, node.meta["val"].dtype
    if is_constant(x):
        return x if before == after else Weight(None, x.value().to(after))
    require(
        not after.is_floating_point
        or not before.is_floating_point
        or after.itemsize >= min(before.itemsize, 4),
        "it rounds to 16 bits; leave that to the session's precision",
    )
    return converted(model, x, before, after)


def moved(model: Model, node: Node, args: Any, kwargs: Any) -> Any:
    name = name_of(node)
    is_pattern = name in RESHAPES and isinstance(args[0], Scores)
    if is_pattern and (scores := reshaped(args[0], node.meta["val"].shape)):
        scores.plain = functools.cache(
            lambda: moved(model, node, (model.operand(args[0]), *args[1:]), kwargs)
        )
        return scores
    x = args[0] if isinstance(args[0], Scaled) else model.operand(args[0])
    if name in RESHAPES:
        require(
            first_result(node).dtype == node.all_input_nodes[0].meta["val"].dtype,
            "it reinterprets bits",
        )
        indices = x.indices.reshape(node.meta["val"].shape)
    elif name == "expand_as":
        indices = x.indices.expand(node.meta["val"].shape)
    else:
        assert callable(node.target)
        indices = node.target(x.indices, *args[1:], **kwargs)
    if isinstance(indices, list | tuple):
        return [x.at(part) for part in indices]
    if (
        model.copies
        and isinstance(x, View)
        and indices.untyped_storage().data_ptr() != x.indices.untyped_storage().data_ptr()
    ):
        return model.copied(x.at(indices))
    return x.at(indices)


def applied(model: Model, function: Callable[..., Any], a: SimpleNamespace) -> Any:
    """If the result starts or extends a pattern, it also learns how to do without."""
    result = function(model, a)
    if isinstance(result, Pending) and result.plain is None:
        place = model.module, model.is_leaf, model.is_exact

        def plain() -> Any:
            given = {
                key: model.operand(each) if isinstance(each, Pending) else each
                for key, each in vars(a).items()
            }
            now = model.module, model.is_leaf, model.is_exact, model.fuses
            model.module, model.is_leaf, model.is_exact, model.fuses = *place, False
            try:
                return function(model, SimpleNamespace(**given))
            finally:
                model.module, model.is_leaf, model.is_exact, model.fuses = now

        result.plain = functools.cache(plain)
    return result


def are_constant(values: Any) -> bool:
    return (
        all(map(are_constant, values)) if isinstance(values, list | tuple) else is_constant(values)
    )


def translate_node(model: Model, node: Node, values: Mapping[Node, Any]) -> Any:
    """NotImplemented asks for the node's decomposition."""
    args: Any = torch.fx.node.map_arg(node.args, values.__getitem__)
    kwargs: Any = torch.fx.node.map_arg(node.kwargs, values.__getitem__)
    if node.target is operator.getitem:
        return args[0][args[1]]
    require(isinstance(node.target, torch._ops.OpOverload), "isotrain has no such operator")
    assert isinstance(node.target, torch._ops.OpOverload)
    name = name_of(node)
    if node.target.namespace != "aten":
        return NotImplemented
    if name == "detach":
        return detached(model, args[0])
    if name in COPIES:
        return cast(model, node, args[0])
    if name in RESHAPES | MOVES and len(node.all_input_nodes) <= 1 + name.endswith("_as"):
        return moved(model, node, args, kwargs)
    if name in OF_SHAPES:
        like = Weight(None, torch.empty(first_result(node).shape, dtype=first_result(node).dtype))
        return constant(node.target, (like, *args[1:]), {**kwargs, "device": "cpu"})
    is_drawn = torch.Tag.nondeterministic_seeded in node.target.tags or "empty" in name
    if not is_drawn and are_constant([values[each] for each in node.all_input_nodes]):
        return constant(node.target, args, kwargs)
    if name in PICKS and len(node.all_input_nodes) == 1:
        x = model.operand(args[0])
        return x.picked(node.target(x.indices.double(), *args[1:], **kwargs).long())
    if name == "add" and first_result(node).dtype == torch.bool:
        name = "logical_or"
    if name not in OPERATORS:
        return NotImplemented
    return applied(model, OPERATORS[name], arguments_of(node, args, kwargs))
