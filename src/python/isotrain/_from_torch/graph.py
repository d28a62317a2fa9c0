"""Turns the graph of a trace into layers."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from isotrain._core import InputError
from isotrain._from_torch.decomposing import decomposed
from isotrain._from_torch.joining import assigned
from isotrain._from_torch.nodes import detached, first_result, translate_node
from isotrain._from_torch.operands import Model, Weight
from isotrain._from_torch.operators import require
from isotrain._from_torch.views import SAMPLES, Inexpressible, MixesSamples, NotStrided, View

REGIONS = {"wrap_with_autocast", "wrap_with_set_grad_enabled"}
COUNTER = "num_batches_tracked"
DEEPEST_DECOMPOSITION = 12


def is_in_place(node: Node) -> bool:
    """Whether it writes its first argument's elements."""
    if (
        not isinstance(node.target, torch._ops.OpOverload)
        or torch.Tag.inplace_view in node.target.tags
    ):
        return False
    first = node.target._schema.arguments[:1]
    return bool(first and first[0].alias_info and first[0].alias_info.is_write)


def aliases_before(graph: Graph) -> dict[Node, list[Node]]:
    """For each node that works in place, the earlier ones whose memory it has."""
    by_storage: dict[int, list[Node]] = {}
    found = {}
    for node in graph.nodes:
        value = node.meta.get("val")
        if isinstance(value, torch.Tensor):
            earlier = by_storage.setdefault(value.untyped_storage()._cdata, [])
            if is_in_place(node):
                found[node] = list(earlier)
            earlier.append(node)
    return found


def needed_nodes(graph: Graph, aliases: Mapping[Node, list[Node]]) -> set[Node]:
    """Those that the output depends on, also by what they write."""
    nodes = list(graph.nodes)
    needed = {nodes[-1]}
    for node in reversed(nodes):
        if node in needed or not needed.isdisjoint(aliases.get(node, ())):
            needed.update([node, *node.all_input_nodes])
    return needed


def places_in(written: torch.Tensor, alias: torch.Tensor) -> torch.Tensor:
    """For each element of a tensor, which element of another it is, or -1."""
    places = torch.full([written.untyped_storage().nbytes() // written.itemsize], -1)

    def part(like: torch.Tensor) -> torch.Tensor:
        return places.as_strided(like.shape, like.stride(), like.storage_offset())

    part(written).copy_(torch.arange(written.numel()).view(written.shape))
    return part(alias)


def reads_a_guess(node: Node, values: Mapping[Node, Any]) -> bool:
    operands = (values[each] for each in node.all_input_nodes)
    return any(isinstance(each, View) and each.source.op == "guess" for each in operands)


class GraphReader:
    """It goes on past what it cannot take, so that a refusal can list all of that."""

    def __init__(self, model: Model, leaves: Collection[str]) -> None:
        self.model = model
        self.leaves = leaves
        """The paths of the modules without children."""
        self.in_loss = False
        self.depth = 0
        """Of decompositions within each other."""
        self.obstacles: dict[tuple[str, str], list[str]] = {}
        """For an operator and a reason, the places."""

    def refuse_obstacles(self) -> None:
        lines = [
            f"{target} in {places[0]}"
            + (f" and {len(places) - 1} more" if len(places) > 1 else "")
            + f" cannot be trained: {reason}"
            for (target, reason), places in self.obstacles.items()
        ]
        if lines:
            raise InputError("\n".join(lines))

    def note(self, node: Node, reason: object) -> None:
        path, kind = list(node.meta.get("nn_module_stack", {"": ("", "")}).values())[-1]
        where = f"{path} ({str(kind).rpartition('.')[2]})" if path else "the module's own forward"
        self.obstacles.setdefault((str(node.target), str(reason)), []).append(
            "the loss" if self.in_loss else where
        )

    def read(self, code: GraphModule, inputs: Iterable[Any], state: Mapping[str, str]) -> Any:
        """`state` has the names of buffers and parameters, by those of their placeholders."""
        *nodes, output = code.graph.nodes
        aliases = aliases_before(code.graph)
        needed = needed_nodes(code.graph, aliases)
        values = dict(zip((n for n in nodes if n.op == "placeholder"), inputs, strict=True))
        unread = {node: len(needed.intersection(node.users)) for node in nodes}
        for node in nodes:
            for alias in aliases.get(node, []):
                if not state.get(alias.name, COUNTER).endswith(COUNTER):
                    self.note(node, f"it changes the buffer {state[alias.name]}")
            if node not in needed or node.op == "placeholder":
                continue
            for used in node.all_input_nodes:
                unread[used] -= 1
            later = [each for each in aliases.get(node, []) if unread[each]]
            try:
                values[node] = self.value_of(node, values, state)
                for alias in later:
                    places = places_in(node.meta["val"], alias.meta["val"])
                    values[alias] = assigned(self.model, values[alias], values[node], places)
            except Inexpressible as reason:
                if self.depth or isinstance(reason, NotStrided):
                    raise
                if not (isinstance(reason, MixesSamples) and reads_a_guess(node, values)):
                    self.note(node, reason)
                values[node] = torch.fx.node.map_aggregate(node.meta["val"], self.unknown)
            for used in node.all_input_nodes:
                if not unread[used]:
                    del values[used]  # indices are as large as activations
        return torch.fx.node.map_arg(output.args[0], values.__getitem__)

    def unknown(self, like: Any) -> Any:
        """Stands for a result that cannot be computed."""
        if not torch.is_tensor(like):
            return like
        shape = [each if isinstance(each, int) else 1 for each in like.shape]
        copies = SAMPLES if shape and shape[0] % SAMPLES == 0 else 1
        op = "unknown" if shape[:1] == [SAMPLES] else "guess"  # of where the samples are
        layer = self.model.add(op, [], (1, 1, math.prod(shape) // copies))
        layer.is_shared, layer.is_picked_from = copies == 1, True
        return View(layer, layer.indices().view(shape))

    def value_of(self, node: Node, values: Mapping[Node, Any], state: Mapping[str, str]) -> Any:
        if node.op == "get_attr":
            attribute = getattr(node.graph.owning_module, str(node.target))
            return Weight(None, attribute) if torch.is_tensor(attribute) else attribute
        if getattr(node.target, "__name__", "") in REGIONS:
            return self.read_region(node, values, state)
        result = first_result(node)
        if not isinstance(result, torch.Tensor) and result is not None:
            raise Inexpressible("it makes a Python number of a tensor")
        require(
            result is None or all(isinstance(each, int) for each in result.shape),
            "its shape depends on the data",
        )
        if not self.depth:
            self.model.module = list(node.meta.get("nn_module_stack", {"": ("", "")}).values())[-1][
                0
            ]
            self.model.is_leaf = self.model.module in self.leaves
            if self.in_loss:
                self.model.module, self.model.is_leaf = "loss", False
        types = [
            each.meta["val"]
            for each in node.all_input_nodes
            if torch.is_tensor(each.meta.get("val"))
        ]
        self.model.is_exact = self.in_loss or not all(
            each.is_floating_point() for each in [*types[:1], result] if each is not None
        )
        value = translate_node(self.model, node, values)
        return self.read_decomposition(node, values) if value is NotImplemented else value

    def read_decomposition(self, node: Node, values: Mapping[Node, Any]) -> Any:
        require(self.depth < DEEPEST_DECOMPOSITION, "isotrain has no such operator")
        code = decomposed(node)
        self.depth += 1
        try:
            results = self.read(code, [values[each] for each in node.all_input_nodes], {})
        finally:
            self.depth -= 1
        return results if isinstance(node.meta["val"], list | tuple) else results[0]

    def read_region(self, node: Node, values: Mapping[Node, Any], state: Mapping[str, str]) -> Any:
        """Of no_grad or of autocast. The precision is the session's."""
        first = next(i for i, each in enumerate(node.args) if isinstance(each, Node))
        given: Any = node.args[first:]
        code, *inputs = (values[each] for each in given)
        inner = {
            placeholder.name: state[each.name]
            for placeholder, each in zip(code.graph.nodes, given[1:], strict=False)
            if each.name in state
        }
        for changed in aliases_before(code.graph).values():
            require(
                all(each.op != "placeholder" or each.name in inner for each in changed),
                "it changes in place what was computed outside it",
            )
        stops = node.args[0] is False
        results = self.read(code, inputs, inner)
        return [detached(self.model, each) for each in results] if stops else results
