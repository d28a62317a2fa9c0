"""Makes a model file of a module, and keeps the two states in step."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from isotrain._arrays import Floats, as_array
from isotrain._core import InputError, ModelFile
from isotrain._from_torch.graph import COUNTER, translate
from isotrain._from_torch.operands import Model, Weight
from isotrain._from_torch.probe import Probe, all_tensors, untouched
from isotrain._from_torch.tracing import first_names, in_eval_mode, trace
from isotrain._from_torch.views import SAMPLES

WEIGHT_KEYS = ("weight", "bias", "running_mean", "running_var")


def one_tensor(example_input: Any) -> torch.Tensor:
    if isinstance(example_input, tuple | list) and len(example_input) == 1:
        example_input = example_input[0]
    example = (
        torch.as_tensor(example_input) if isinstance(example_input, np.ndarray) else example_input
    )
    if (
        not torch.is_tensor(example)
        or not example.is_floating_point()
        or not 2 <= example.ndim <= 4
        or 0 in example.shape[1:]
    ):
        raise InputError(
            "example_input must be one tensor of floats: N x C x H x W, N x tokens x C or N x C"
        )
    return example


def require_alike(training: list[dict[str, Any]], evaluation: list[dict[str, Any]]) -> None:
    for first, second in zip([*training, {}], [*evaluation, {}], strict=False):
        if {**first, "fixed": None} != {**second, "fixed": None}:
            raise InputError(
                f"the module computes otherwise in eval mode, at {(first or second)['name']}; "
                "only dropout and BatchNorm may differ"
            )


def roles_in(file: Mapping[str, Any]) -> dict[str, str]:
    return {layer[key]: key for layer in file["layers"] for key in WEIGHT_KEYS if key in layer}


def as_floats(file: Mapping[str, Any], model: Model) -> dict[str, Floats]:
    return {
        name: np.ascontiguousarray(as_array(model.weights[name]), np.float32)
        for name in roles_in(file)
    }


class Exported:
    def __init__(self, module: torch.nn.Module, example_input: Any) -> None:
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"the model is a {type(module).__name__}; give a torch.nn.Module")
        example = one_tensor(example_input)
        self.sample = example.shape[1:]
        batch = next(module.parameters(), example).new_zeros(SAMPLES, *self.sample)
        self.leaves = {
            path
            for path, each in module.named_modules(remove_duplicate=False)
            if not any(True for _ in each.children())
        }
        names = first_names(module)
        own = all_tensors(module)
        self.tensors = {key: Weight(names[id(each)], each) for key, each in own.items()}
        self.program = trace(module, batch)
        with in_eval_mode(module):
            evaluation = trace(module, batch)

        is_meta = batch.is_meta or any(each.is_meta for each in own.values())
        faults = [] if is_meta else self.hold_to(module, batch, evaluation)
        self.layers, model = self.read(self.program, self.tensors, training=True, drops=True)
        undropped, _ = self.read(self.program, self.tensors, training=True, drops=False)
        evaluated, _ = self.read(
            evaluation, self.tensors, training=False, drops=False, held=model.held
        )
        require_alike(undropped["layers"], evaluated["layers"])
        if faults:
            raise faults[0]

        roles = roles_in(self.layers)
        self.frozen = [
            name
            for name, role in roles.items()
            if role in WEIGHT_KEYS[:2] and not model.weights[name].requires_grad
        ]
        self.weights = {} if is_meta else as_floats(self.layers, model)
        self.counters = {name.removesuffix("running_mean") + COUNTER for name in model.observed}
        self.stored: dict[str, tuple[str, torch.Size]] = {}
        """For a key of the module's state, the weight that it is."""
        self.kept: dict[str, torch.Tensor] = {}
        """The other keys, which training leaves alone."""
        self.keys = list(state := module.state_dict(keep_vars=True))
        for key, tensor in state.items():
            if (name := names.get(id(tensor), key)) in roles:
                self.stored[key] = name, tensor.shape
            else:
                self.kept[key] = tensor.detach().clone() if torch.is_tensor(tensor) else tensor

    def hold_to(
        self, module: torch.nn.Module, batch: torch.Tensor, evaluation: ExportedProgram
    ) -> list[InputError]:
        """Freezes what gets no gradient. Returns its refusal, if any, since one for an operator
        says more."""
        try:
            with untouched(module):
                probe = Probe(module, batch)
                idle = probe.compare_training(self.program)
                with in_eval_mode(module):
                    probe.compare_other_batch(evaluation)
        except InputError as fault:
            return [fault]
        except (RuntimeError, ValueError, TypeError) as error:
            reason = str(error).strip().partition("\n")[0]
            return [InputError(f"the module fails on inputs of {tuple(batch.shape)}: {reason}")]
        active = {self.tensors[name].name for name in probe.trained if name not in idle}
        for key, weight in self.tensors.items():
            if weight.name not in active:
                self.tensors[key] = Weight(weight.name, weight.tensor.detach())
        return []

    def read(
        self, program: ExportedProgram, tensors: Mapping[str, Weight], **mode: Any
    ) -> tuple[dict[str, Any], Model]:
        with torch.device("cpu"):  # for the indices, whatever the default is
            return translate(program, tensors, self.leaves, self.sample, Model(**mode))

    def model_file(self, interface: Mapping[str, Any]) -> ModelFile:
        file = {
            "format": "isotrain-model",
            "format_version": 2,
            **self.layers,
            "frozen": self.frozen,
        }
        return ModelFile(json.dumps({**file, **interface}), self.weights)

    def state_dict(self, weights: Mapping[str, Floats], updates: int) -> dict[str, torch.Tensor]:
        state = {
            key: kept + updates if key in self.counters else kept for key, kept in self.kept.items()
        }
        for key, (name, shape) in self.stored.items():
            state[key] = torch.from_numpy(weights[name]).view(shape)
        return {key: state[key] for key in self.keys}

    def load(self, state: Mapping[str, Any], updates: int) -> dict[str, Floats]:
        """Returns the weights for a state of the module. Some are computed from its buffers, so the
        trace is read again with those."""
        given = {}
        for key, weight in self.tensors.items():
            if key not in self.keys or (key not in state and not weight.tensor.is_floating_point()):
                continue
            if (source := key if key in state else weight.name or key) not in state:
                raise InputError(f"the state lacks {key}; give one of the same model")
            array = as_array(state[source])
            if array.dtype.kind not in "biuf" or array.shape != tuple(weight.tensor.shape):
                raise InputError(
                    f"{key} must be numbers of shape {tuple(weight.tensor.shape)}, "
                    f"not {array.dtype} {array.shape}"
                )
            dtype = (
                torch.promote_types(weight.tensor.dtype, torch.float32)
                if key in self.stored
                else weight.tensor.dtype
            )
            given[key] = torch.tensor(array).to(dtype).requires_grad_(weight.tensor.requires_grad)
        tensors = {
            key: Weight(each.name, given.get(key, each.tensor))
            for key, each in self.tensors.items()
        }
        layers, model = self.read(self.program, tensors, training=True, drops=True)
        for ours, theirs in zip_longest(self.layers["layers"], layers["layers"]):
            if ours != theirs:
                raise InputError(
                    f"the state changes a number in the layer {(ours or theirs)['name']}; "
                    "load it into the module, and make a new session"
                )
        for key in self.kept.keys() & given.keys():
            self.kept[key] = (
                given[key].detach() - updates if key in self.counters else given[key].detach()
            )
        return as_floats(layers, model)
