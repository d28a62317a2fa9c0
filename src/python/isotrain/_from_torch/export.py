"""Reads a module through torch.export."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from isotrain._core import InputError, ModelFile
from isotrain._from_torch.arithmetic import is_constant
from isotrain._from_torch.operands import Model, Scaled, Weight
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
from isotrain._session import Floats, as_array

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
# These only move elements, and so can be run on their places.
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
WEIGHT_KEYS = ("weight", "bias", "running_mean", "running_var")
COUNTER = "num_batches_tracked"


@dataclass
class Exported:
    file: dict[str, Any]
    weights: dict[str, Floats]
    """Empty for a module on the meta device."""
    keys: dict[str, tuple[str, torch.Size] | torch.Tensor]
    """For each key of the module's state, the weight that it is, or what training leaves alone."""
    counters: set[str]

    def model_file(self, interface: Mapping[str, Any]) -> ModelFile:
        return ModelFile(json.dumps({**self.file, **interface}), self.weights)

    def state_dict(self, weights: Mapping[str, Floats], updates: int) -> dict[str, torch.Tensor]:
        state = {}
        for key, kept in self.keys.items():
            if isinstance(kept, tuple):
                state[key] = torch.from_numpy(weights[kept[0]]).view(kept[1])
            else:
                state[key] = kept + updates if key in self.counters else kept
        return state

    def stored_shapes(self, shapes: Mapping[str, list[int]]) -> dict[str, list[int]]:
        """Without the constants that are no part of the module's state."""
        return {
            kept[0]: list(kept[1])
            for kept in self.keys.values()
            if isinstance(kept, tuple) and kept[0] in shapes
        }


def refusal(node: Node, reason: object) -> InputError:
    path, kind = list(node.meta.get("nn_module_stack", {"": ("", "")}).values())[-1]
    where = f"{path} ({str(kind).rpartition('.')[2]})" if path else "the module's own forward"
    return InputError(f"{node.target} in {where} cannot be trained: {reason}")


def is_in_place(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def needed_nodes(program: ExportedProgram) -> set[Node]:
    """Those that the output depends on. Refuses a change in place that reaches it otherwise."""
    nodes = list(program.graph.nodes)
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
    buffers = program.graph_signature.inputs_to_buffers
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


def translate_node(model: Model, node: Node, values: Mapping[Node, Any]) -> Any:
    args: Any = torch.fx.node.map_arg(node.args, values.__getitem__)
    kwargs: Any = torch.fx.node.map_arg(node.kwargs, values.__getitem__)
    if node.target is operator.getitem:
        return args[0][args[1]]
    if not isinstance(node.target, torch._ops.OpOverload) or node.target.namespace != "aten":
        raise Inexpressible("isotrain has no such operator")
    name = node.target._opname.removesuffix("_")
    x = args[0] if args else None
    if name in COPIES and node.meta["val"].is_floating_point():
        return x
    if isinstance(x, View | Scaled | Weight) and name in RESHAPES | MOVES:
        if name in RESHAPES:
            moved = x.places.reshape(node.meta["val"].shape)
        elif name == "expand_as":
            moved = x.places.expand(node.meta["val"].shape)
        else:
            moved = node.target(x.places, *args[1:], **kwargs)
        if isinstance(moved, list | tuple):
            return [x.at(part) for part in moved]
        if (
            model.copies
            and isinstance(x, View)
            and moved.untyped_storage().data_ptr() != x.places.untyped_storage().data_ptr()
        ):
            return model.copied(x.at(moved))
        return x.at(moved)
    is_drawn = torch.Tag.nondeterministic_seeded in node.target.tags or "empty" in name
    if not is_drawn and all(is_constant(values[each]) for each in node.all_input_nodes):
        return constant(node.target, args, kwargs)
    require(name in OPERATORS, "isotrain has no such operator")
    return OPERATORS[name](model, arguments_of(node, args, kwargs))


def first_names(module: torch.nn.Module) -> dict[int, str]:
    """By the tensor's id. One that is shared has several."""
    return {
        id(tensor): name for name, tensor in (*module.named_buffers(), *module.named_parameters())
    }


def placeholders(program: ExportedProgram, module: torch.nn.Module) -> Iterator[Weight | None]:
    """None stands for the input."""
    names = first_names(module)
    tensors = {
        **dict(module.named_buffers(remove_duplicate=False)),
        **dict(module.named_parameters(remove_duplicate=False)),
    }
    for spec in program.graph_signature.input_specs:
        if spec.target is None:
            yield None
        elif spec.target in tensors:
            yield Weight(names[id(tensors[spec.target])], tensors[spec.target])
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
    return View(layer, layer.places().view(SAMPLES, *sample))


def translate(
    program: ExportedProgram, module: torch.nn.Module, sample: torch.Size, model: Model
) -> tuple[dict[str, Any], Model]:
    *nodes, output = program.graph.nodes
    if len(output.args[0]) != 1 or not isinstance(output.args[0][0], Node):
        raise InputError(
            f"the module returns {len(output.args[0])} values; let it return one tensor"
        )
    needed = needed_nodes(program)
    leaves = {
        path
        for path, each in module.named_modules(remove_duplicate=False)
        if not any(True for _ in each.children())
    }
    values = {
        node: weight or input_view(sample)
        for node, weight in zip(nodes, placeholders(program, module), strict=False)
    }
    unread = {node: len(needed.intersection(node.users)) for node in nodes}
    node = output
    try:
        for node in nodes:
            if node not in needed or node.op != "call_function":
                continue
            model.module = list(node.meta.get("nn_module_stack", {"": ("", "")}).values())[-1][0]
            model.is_leaf = model.module in leaves
            values[node] = translate_node(model, node, values)
            for used in node.all_input_nodes:
                unread[used] -= 1
                if not unread[used]:
                    del values[used]  # places are as large as activations
        node = output.args[0][0]
        result = model.view(values[node])
        require(result.places.ndim > 0, "it mixes the samples of a batch")
        last = model.dense(result.source, result.places.reshape(len(result.places), 1, 1, -1))
    except Inexpressible as reason:
        if isinstance(reason, NotStrided) and not model.copies:
            return translate(
                program,
                module,
                sample,
                Model(training=model.training, drops=model.drops, copies=True),
            )
        raise refusal(node, reason) from None
    return {
        "input": list(sample),
        "output": list(result.places.shape[1:]) or [1],
        "layers": entries(last),
    }, model


@contextmanager
def in_mode(module: torch.nn.Module, training: bool) -> Iterator[None]:
    """One that is in training already keeps the parts that its user has put in eval mode."""
    modes = [(each, each.training) for each in module.modules()]
    try:
        if not (training and module.training):
            module.train(training)
        yield
    finally:
        for each, mode in modes:
            each.training = mode


def trace(module: torch.nn.Module, batch: torch.Tensor, training: bool) -> ExportedProgram:
    try:
        with in_mode(module, training), torch.enable_grad():
            return torch.export.export(module, (batch,), strict=False)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export cannot read the module on inputs of {tuple(batch.shape)}: {reason}"
        ) from error


def require_alike(training: list[dict[str, Any]], evaluation: list[dict[str, Any]]) -> None:
    for first, second in zip([*training, {}], [*evaluation, {}], strict=False):
        if {**first, "fixed": None} != {**second, "fixed": None}:
            raise InputError(
                f"the module computes otherwise in eval mode, at {(first or second)['name']}; "
                "only dropout and BatchNorm may differ"
            )


def export(module: torch.nn.Module, example_input: Any) -> Exported:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"the model is a {type(module).__name__}; give a torch.nn.Module")
    if isinstance(example_input, tuple | list) and len(example_input) == 1:
        example_input = example_input[0]
    example = (
        example_input
        if torch.is_tensor(example_input)
        else torch.as_tensor(example_input)
        if isinstance(example_input, np.ndarray)
        else None
    )
    if (
        example is None
        or not example.is_floating_point()
        or not 2 <= example.ndim <= 4
        or 0 in example.shape[1:]
    ):
        raise InputError(
            "example_input must be one tensor of floats: N x C x H x W, N x tokens x C or N x C"
        )
    sample = example.shape[1:]
    batch = next(module.parameters(), example).new_zeros(SAMPLES, *sample)

    def read(program: ExportedProgram, **mode: bool) -> tuple[dict[str, Any], Model]:
        with torch.device("cpu"):  # for the places, whatever the default is
            return translate(program, module, sample, Model(**mode))

    program = trace(module, batch, training=True)
    file, model = read(program, training=True, drops=True)
    undropped, _ = read(program, training=True, drops=False)
    evaluated, _ = read(trace(module, batch, training=False), training=False, drops=False)
    require_alike(undropped["layers"], evaluated["layers"])

    roles = {layer[key]: key for layer in file["layers"] for key in WEIGHT_KEYS if key in layer}
    tensors = {name: model.weights[name] for name in roles}
    frozen = [
        name
        for name, role in roles.items()
        if role in WEIGHT_KEYS[:2] and not tensors[name].requires_grad
    ]
    is_meta = any(tensor.is_meta for tensor in tensors.values())
    names = first_names(module)
    keys: dict[str, tuple[str, torch.Size] | torch.Tensor] = {}
    for key, tensor in module.state_dict(keep_vars=True).items():
        name = names.get(id(tensor), key)
        keys[key] = (name, tensor.shape) if name in tensors else tensor.detach().clone()
    return Exported(
        {"format": "isotrain-model", "format_version": 1, **file, "frozen": frozen},
        {}
        if is_meta
        else {
            name: np.ascontiguousarray(as_array(each), np.float32) for name, each in tensors.items()
        },
        keys,
        {name.removesuffix("running_mean") + COUNTER for name in model.observed},
    )
