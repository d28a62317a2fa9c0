"""Turns the graph of a trace into layers."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

from isotrain._core import InputError
from isotrain._from_torch.arithmetic import is_constant
from isotrain._from_torch.operands import Model, Scaled, Scores, Weight
from isotrain._from_torch.operators import OPERATORS, require
from isotrain._from_torch.views import (
    SAMPLES,
    Inexpressible,
    Layer,
    NotStrided,
    View,
    as_image,
    entries,
)

COPIES = {"alias", "clone", "contiguous", "lift_fresh_copy", "to", "type_as"}
RESHAPES = {
    "flatten",
    "reshape",
    "reshape_as",
    "squeeze",
    "unflatten",
    "unsqueeze",
    "view",
    "view_as",
}
# These only move elements, and so can be run on their indices.
MOVES = {
    "channel_shuffle",
    "chunk",
    "expand",
    "expand_as",
    "mT",
    "moveaxis",
    "movedim",
    "narrow",
    "numpy_T",
    "permute",
}
MOVES |= {
    "pixel_shuffle",
    "pixel_unshuffle",
    "repeat",
    "select",
    "slice",
    "split",
    "split_with_sizes",
}
MOVES |= {"swapaxes", "t", "transpose", "unbind"}
REGIONS = {"wrap_with_autocast", "wrap_with_set_grad_enabled"}
COUNTER = "num_batches_tracked"


def refusal(node: Node, reason: object) -> InputError:
    path, kind = list(node.meta.get("nn_module_stack", {"": ("", "")}).values())[-1]
    where = f"{path} ({str(kind).rpartition('.')[2]})" if path else "the module's own forward"
    return InputError(f"{node.target} in {where} cannot be trained: {reason}")


def is_in_place(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def needed_nodes(graph: Graph, buffers: Mapping[str, str]) -> set[Node]:
    """Those that the output depends on. Refuses a change in place that reaches it otherwise."""
    nodes = list(graph.nodes)
    needed = {nodes[-1]}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    last_use = {
        used: number
        for number, node in enumerate(nodes)
        if node in needed
        for used in node.all_input_nodes
    }
    aliases: dict[int, list[Node]] = {}
    for number, node in enumerate(nodes):
        value = node.meta.get("val")
        if not isinstance(value, torch.Tensor):
            continue
        earlier = aliases.setdefault(value.untyped_storage()._cdata, [])
        for alias in earlier if is_in_place(node) else []:
            if not buffers.get(alias.name, COUNTER).endswith(COUNTER):
                raise refusal(node, f"it changes the buffer {buffers[alias.name]}")
            if last_use.get(alias, 0) > number:
                raise refusal(node, "it changes in place what is read later through another view")
        earlier.append(node)
    return needed


def arguments_of(node: Node, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> SimpleNamespace:
    assert isinstance(node.target, torch._ops.OpOverload)
    named = {}
    for number, formal in enumerate(node.target._schema.arguments):
        value = (
            args[number] if number < len(args) else kwargs.get(formal.name, formal.default_value)
        )
        named[formal.name if number else "x"] = value
    result = node.meta["val"]
    named["shape"] = (result[0] if isinstance(result, list | tuple) else result).shape
    return SimpleNamespace(**named)


def constant(target: torch._ops.OpOverload, args: Any, kwargs: Any) -> Any:
    def value_of(x: Any) -> Any:
        return x.value().clone() if isinstance(x, Weight) else x

    def as_weight(x: Any) -> Any:
        return Weight(None, x) if torch.is_tensor(x) else x

    values, named = torch.fx.node.map_aggregate((args, kwargs), value_of)
    return torch.fx.node.map_aggregate(target(*values, **named), as_weight)


def detached(model: Model, x: Any) -> Any:
    if isinstance(x, Weight):
        require(is_constant(x), "it detaches a weight that also trains")
    return model.each("detach", model.view(x)) if isinstance(x, View | Scaled | Scores) else x


def translate_node(model: Model, node: Node, values: Mapping[Node, Any]) -> Any:
    args: Any = torch.fx.node.map_arg(node.args, values.__getitem__)
    kwargs: Any = torch.fx.node.map_arg(node.kwargs, values.__getitem__)
    if node.target is operator.getitem:
        return args[0][args[1]]
    if not isinstance(node.target, torch._ops.OpOverload) or node.target.namespace != "aten":
        raise Inexpressible("isotrain has no such operator")
    name = node.target._opname.removesuffix("_")
    x = args[0] if args else None
    if name == "detach":
        return detached(model, x)
    if name in COPIES and node.meta["val"].is_floating_point() and not is_constant(x):
        before = node.all_input_nodes[0].meta["val"]
        require(
            node.meta["val"].itemsize >= min(before.itemsize, 4),
            "it rounds to 16 bits; leave that to the session's precision",
        )
        return x
    if name in COPIES and isinstance(x, Weight) and x.tensor.dtype == node.meta["val"].dtype:
        return x
    if isinstance(x, View | Scaled | Weight) and name in RESHAPES | MOVES:
        if name in RESHAPES:
            moved = x.indices.reshape(node.meta["val"].shape)
        elif name == "expand_as":
            moved = x.indices.expand(node.meta["val"].shape)
        else:
            moved = node.target(x.indices, *args[1:], **kwargs)
        if isinstance(moved, list | tuple):
            return [x.at(part) for part in moved]
        if (
            model.copies
            and isinstance(x, View)
            and moved.untyped_storage().data_ptr() != x.indices.untyped_storage().data_ptr()
        ):
            return model.copied(x.at(moved))
        return x.at(moved)
    is_drawn = torch.Tag.nondeterministic_seeded in node.target.tags or "empty" in name
    if not is_drawn and all(is_constant(values[each]) for each in node.all_input_nodes):
        return constant(node.target, args, kwargs)
    require(name in OPERATORS, "isotrain has no such operator")
    return OPERATORS[name](model, arguments_of(node, args, kwargs))


def placeholders(
    program: ExportedProgram, tensors: Mapping[str, Weight]
) -> Iterator[Weight | None]:
    """None stands for the input."""
    for spec in program.graph_signature.input_specs:
        if spec.target is None:
            yield None
        elif spec.target in tensors:
            yield tensors[spec.target]
        else:
            tensor = program.constants[spec.target]
            assert isinstance(tensor, torch.Tensor)
            yield Weight(None, tensor.detach())


def input_view(sample: torch.Size) -> View:
    if len(sample) == 3:
        return as_image(Layer("input", [], (sample[1], sample[2], sample[0]), {}, "input", 0))
    layer = Layer(
        "input", [], (1, sample[0] if len(sample) == 2 else 1, sample[-1]), {}, "input", 0
    )
    return View(layer, layer.indices().view(SAMPLES, *sample))


class GraphReader:
    def __init__(self, model: Model, leaves: Collection[str]) -> None:
        self.model = model
        self.leaves = leaves
        """The paths of the modules without children."""
        self.node: Node | None = None

    def read(self, code: GraphModule, inputs: Iterable[Any], buffers: Mapping[str, str]) -> Any:
        """`buffers` has their names by those of their placeholders."""
        *nodes, output = code.graph.nodes
        needed = needed_nodes(code.graph, buffers)
        values = dict(zip((n for n in nodes if n.op == "placeholder"), inputs, strict=True))
        unread = {node: len(needed.intersection(node.users)) for node in nodes}
        for node in nodes:
            if node not in needed or node.op == "placeholder":
                continue
            self.node = node
            self.model.module = list(node.meta.get("nn_module_stack", {"": ("", "")}).values())[-1][
                0
            ]
            self.model.is_leaf = self.model.module in self.leaves
            if node.op == "get_attr":
                values[node] = getattr(code, str(node.target))
            elif getattr(node.target, "__name__", "") in REGIONS:
                values[node] = self.read_region(node, values, buffers)
            else:
                values[node] = translate_node(self.model, node, values)
            for used in node.all_input_nodes:
                unread[used] -= 1
                if not unread[used]:
                    del values[used]  # indices are as large as activations
        return torch.fx.node.map_arg(output.args[0], values.__getitem__)

    def read_region(
        self, node: Node, values: Mapping[Node, Any], buffers: Mapping[str, str]
    ) -> Any:
        """Of no_grad or of autocast. The precision is the session's."""
        first = next(i for i, each in enumerate(node.args) if isinstance(each, Node))
        given: Any = node.args[first:]
        code, *inputs = (values[each] for each in given)
        inner = {
            placeholder.name: buffers[each.name]
            for placeholder, each in zip(code.graph.nodes, given[1:], strict=False)
            if each.name in buffers
        }
        stops = node.args[0] is False
        results = self.read(code, inputs, inner)
        return [detached(self.model, each) for each in results] if stops else results


def translate(
    program: ExportedProgram,
    tensors: Mapping[str, Weight],
    leaves: Collection[str],
    sample: torch.Size,
    model: Model,
) -> tuple[dict[str, Any], Model]:
    *_, output = program.graph.nodes
    if len(output.args[0]) != 1 or not isinstance(output.args[0][0], Node):
        raise InputError(
            f"the module returns {len(output.args[0])} values; let it return one tensor"
        )
    reader = GraphReader(model, leaves)
    inputs = [weight or input_view(sample) for weight in placeholders(program, tensors)]
    try:
        (value,) = reader.read(
            program.graph_module, inputs, program.graph_signature.inputs_to_buffers
        )
        reader.node = output.args[0][0]
        result = model.view(value)
        require(result.indices.ndim > 0, "it mixes the samples of a batch")
        last = model.dense(result.source, result.indices.reshape(len(result.indices), 1, 1, -1))
    except Inexpressible as reason:
        if isinstance(reason, NotStrided) and not model.copies:
            again = Model(training=model.training, drops=model.drops, held=model.held, copies=True)
            return translate(program, tensors, leaves, sample, again)
        raise refusal(reader.node or output, reason) from None
    return {
        "input": list(sample),
        "output": list(result.indices.shape[1:]) or [1],
        "layers": entries(last),
    }, model
