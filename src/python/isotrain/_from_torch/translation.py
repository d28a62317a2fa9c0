"""Makes the layers of a model file of the traces of a module and its loss."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram

from isotrain._core import InputError
from isotrain._from_torch.graph import GraphReader
from isotrain._from_torch.listing import ancestors, entries, original, weights_of
from isotrain._from_torch.modes import merged
from isotrain._from_torch.operands import Model, Weight, is_of_samples
from isotrain._from_torch.tracing import MODULE_IN_LOSS, Traces, results_of
from isotrain._from_torch.views import (
    SAMPLES,
    Inexpressible,
    Layer,
    MixesSamples,
    NotStrided,
    View,
    as_image,
)


@dataclass
class Translation:
    file: dict[str, Any]
    model: Model
    roles: dict[str, str]
    """The keys under which the file's weights stand."""
    scored: set[str]
    """Those that the loss depends on."""


def described(tensor: torch.Tensor) -> dict[str, Any]:
    kind = (
        "float"
        if tensor.is_floating_point()
        else "boolean"
        if tensor.dtype == torch.bool
        else "integer"
    )
    return {"shape": list(tensor.shape[1:]), "type": kind}


def supplied(model: Model, op: str, number: int, like: torch.Tensor) -> View:
    dims = [1, 1, *like.shape[1:]] if like.ndim > 1 else [1, 1, 1]
    is_image = like.ndim == 4
    shape = (
        (dims[-2], dims[-1], dims[-3]) if is_image else (math.prod(dims[:-2]), dims[-2], dims[-1])
    )
    if (op, number) == ("input", 0):
        layer = Layer("input", [], shape, {}, "input", 0)
    else:
        layer = model.add(op, [], shape, number=number)
    if like.ndim > 4:
        layer = model.add("rearrange", [layer], shape=list(shape))
    return as_image(layer) if is_image else View(layer, layer.indices().view(like.shape))


def read_program(
    reader: GraphReader,
    program: ExportedProgram,
    tensors: Mapping[str, Weight],
    given: Sequence[Any],
) -> list[Any]:
    inputs, others = [], iter(given)
    for spec in program.graph_signature.input_specs:
        if spec.target is None:
            inputs.append(next(others))
        elif spec.target in tensors:
            inputs.append(tensors[spec.target])
        else:
            tensor = {**program.state_dict, **program.constants}[spec.target]
            assert isinstance(tensor, torch.Tensor)
            if reader.in_loss and tensor.requires_grad:
                raise InputError("the loss has a parameter of its own; make it one of the module's")
            inputs.append(Weight(None, tensor.detach()))
    signature = program.graph_signature
    state = {**signature.inputs_to_buffers, **signature.inputs_to_parameters}
    results = reader.read(program.graph_module, inputs, state)
    return [each for each in results if each is not None and not isinstance(each, int | float)]


def flat(model: Model, results: Sequence[Any]) -> Layer:
    """A sample's results, one after the other."""
    parts = []
    for each in map(model.view, results):
        if not is_of_samples(each) or each.indices.shape[:1] != (SAMPLES,):
            raise MixesSamples
        parts.append(model.dense(each.source, each.indices.reshape(SAMPLES, 1, 1, -1)))
    if len(parts) == 1:
        return parts[0]
    return model.add("concatenate", parts, (1, 1, sum(each.elements for each in parts)))


class Translator:
    def __init__(
        self, traces: Traces, tensors: Mapping[str, Weight], leaves: Collection[str], **options: Any
    ) -> None:
        self.traces, self.tensors, self.leaves, self.options = traces, tensors, leaves, options
        self.model = Model(training=True, **options)
        self.reader = GraphReader(self.model, leaves)
        self.inputs = self.supply(self.model, "input", traces.inputs)
        self.targets: list[View] = []

    @staticmethod
    def supply(model: Model, op: str, likes: Sequence[torch.Tensor]) -> list[View]:
        return [supplied(model, op, number, like) for number, like in enumerate(likes)]

    def run(self) -> Translation:
        model, traces = self.model, self.traces
        results = read_program(self.reader, traces.training, self.tensors, self.inputs)
        results = [model.operand(each) for each in results]
        likes = results_of(traces.evaluation)
        if self.reader.obstacles:
            self.read_loss(results)
            self.reader.refuse_obstacles()
        if traces.loss is None and len(results) != len(likes):
            raise InputError(
                f"the module has {len(results)} outputs in training, and {len(likes)} in eval "
                "mode; give a function as the loss"
            )
        evaluation = Model(training=False, held=model.held, **self.options)
        reader = GraphReader(evaluation, self.leaves)
        inputs = self.supply(evaluation, "input", traces.inputs)
        evaluated = read_program(reader, traces.evaluation, self.tensors, inputs)
        reader.refuse_obstacles()
        try:
            output = merged(
                model, flat(model, results[: len(likes)]), evaluation, flat(evaluation, evaluated)
            )
        except MixesSamples:
            shapes = ", ".join(str(tuple(each.shape)) for each in likes)
            raise InputError(
                f"the module returns {shapes} for {SAMPLES} samples, which mixes the samples; let "
                "the first axis of each output be the batch"
            ) from None
        made = model.count
        loss = self.read_loss(results)
        self.reader.refuse_obstacles()

        needed = ancestors([output, *loss])
        own = [each for each in needed if each.number <= made]
        if own[-1] is not original(output):
            own.append(model.add("rearrange", [output], shape=list(output.shape)))
        listed = entries(own + [each for each in needed if each.number > made])
        count = len(entries(own))
        file = {**self.interface(likes), "layers": listed[:count]}
        if loss:
            file["loss"] = listed[count:]
        return Translation(
            file, model, weights_of(needed), set(weights_of(ancestors(loss or [output])))
        )

    def read_loss(self, results: list[Any]) -> list[Layer]:
        """Its last layer, if there is one."""
        model, program = self.model, self.traces.loss
        if program is None:
            return []
        self.reader.in_loss = True
        model.module, model.is_leaf = "loss", False
        self.targets = self.supply(model, "target", self.traces.targets)
        wide = [model.each("widen", each) if isinstance(each, View) else each for each in results]
        tensors = {f"{MODULE_IN_LOSS}.{key}": each for key, each in self.tensors.items()}
        (losses,) = read_program(self.reader, program, tensors, [*wide, *self.targets])
        if self.reader.obstacles:
            return []
        try:
            return [model.add("widen", [flat(model, [losses])])]
        except MixesSamples as reason:
            raise InputError(f"the loss cannot be trained: {reason}") from None

    def interface(self, likes: list[torch.Tensor]) -> dict[str, Any]:
        def listed(views: list[View], tensors: Sequence[torch.Tensor]) -> list[dict[str, Any]]:
            return [
                {**described(like), **self.model.limits.get(view.source, {})}
                for view, like in zip(views, tensors, strict=True)
            ]

        inputs = listed(self.inputs, self.traces.inputs)
        file: dict[str, Any] = {"input": inputs[0]["shape"]}
        if len(inputs) > 1 or inputs[0]["type"] != "float":
            file["inputs"] = inputs
        if len(likes) > 1:
            file["output"] = [sum(each[0].numel() for each in likes)]
            file["outputs"] = [described(each) for each in likes]
        else:
            file["output"] = list(likes[0].shape[1:]) or [1]
        if self.targets:
            file["targets"] = listed(self.targets, self.traces.targets)
        return file


def reordered_and_read(file: Mapping[str, Any]) -> set[str]:
    """The weights that a product stores in its own order, and that are also read otherwise."""
    uses: dict[str, set[bool]] = {}
    for layer in (*file["layers"], *file.get("loss", ())):
        if "weight" in layer:
            uses.setdefault(layer["weight"], set()).add(
                layer["op"] == "conv" or "transposed" in layer
            )
    return {name for name, kinds in uses.items() if len(kinds) > 1}


def translate(
    traces: Traces, tensors: Mapping[str, Weight], leaves: Collection[str]
) -> Translation:
    options: dict[str, Any] = {}
    with torch.device("cpu"):  # for the indices, whatever the default is
        while True:
            try:
                translation = Translator(traces, tensors, leaves, **options).run()
            except NotStrided:
                assert "copies" not in options
                options["copies"] = True
                continue
            except Inexpressible as reason:
                raise InputError(f"the module's output cannot be trained: {reason}") from None
            if "computed" in options or not (twice := reordered_and_read(translation.file)):
                return translation
            options["computed"] = twice
