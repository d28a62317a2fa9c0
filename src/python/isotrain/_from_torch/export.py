"""Makes a model file of a module, and keeps the two states in step."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from isotrain._arrays import Floats, as_array
from isotrain._core import InputError, ModelFile
from isotrain._from_torch.graph import COUNTER
from isotrain._from_torch.listing import WEIGHT_KEYS
from isotrain._from_torch.operands import Weight
from isotrain._from_torch.probe import Probe, all_tensors, shapes_of, untouched
from isotrain._from_torch.tracing import (
    MODULE_IN_LOSS,
    Scoring,
    Traces,
    first_names,
    in_eval_mode,
    require_one_loss_each,
    results_of,
    returning_tensors,
    trace,
)
from isotrain._from_torch.translation import Translation, translate
from isotrain._from_torch.views import SAMPLES


def as_batch(example: Any, name: str, like: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
    """The samples that are traced, with floats of the type of `like`, and on its device."""
    batch = []
    for given in example if isinstance(example, tuple | list) else [example]:
        each = torch.as_tensor(given) if isinstance(given, np.ndarray) else given
        if not torch.is_tensor(each) or each.ndim == 0 or 0 in each.shape[1:] or each.is_complex():
            raise InputError(
                f"{name} must be a tensor or a tuple of them: floats, integers or booleans, with "
                "the samples first"
            )
        has_values = len(each) > 0 and not each.is_meta
        each = (
            each.detach()[torch.arange(SAMPLES) % len(each)]
            if has_values
            else torch.zeros(SAMPLES, *each.shape[1:], dtype=each.dtype)
        )
        if like is not None:
            each = each.to(like) if each.is_floating_point() else each.to(like.device)
        batch.append(each.contiguous())
    return tuple(batch)


def as_floats(translation: Translation) -> dict[str, Floats]:
    return {
        name: np.ascontiguousarray(as_array(translation.model.weights[name]), np.float32)
        for name in translation.roles
    }


class Exported:
    def __init__(
        self,
        module: torch.nn.Module,
        example_input: Any,
        loss: Callable[..., Any] | None = None,
        example_target: Any = None,
    ) -> None:
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"the model is a {type(module).__name__}; give a torch.nn.Module")
        like = next(module.parameters(), None)
        batch = as_batch(example_input, "example_input", like)
        if not batch:
            raise InputError("example_input is empty; give at least one tensor")
        self.sample = batch[0].shape[1:]
        self.leaves = {
            path
            for path, each in module.named_modules(remove_duplicate=False)
            if not any(True for _ in each.children())
        }
        names = first_names(module)
        own = all_tensors(module)
        self.tensors = {key: Weight(names[id(each)], each) for key, each in own.items()}
        is_meta = batch[0].is_meta or any(each.is_meta for each in own.values())
        with returning_tensors(module, only_logits=loss is None):
            training = trace(module, batch)
            with in_eval_mode(module):
                self.traces = Traces(batch, training, trace(module, batch))
            scoring = None
            if loss is not None:
                scoring = Scoring(loss, module, training, isinstance(example_target, tuple | list))
                self.traces.targets = (
                    ()
                    if example_target is None
                    else as_batch(example_target, "example_target", like)
                )
                self.traces.loss = trace(scoring, self.scored_batch(), "the loss")
                require_one_loss_each(self.traces.loss)
            faults = [] if is_meta else self.hold_to(module, scoring)
        translation = translate(self.traces, self.tensors, self.leaves)
        if faults:
            raise faults[0]

        self.layers, model, roles = translation.file, translation.model, translation.roles
        self.frozen = [
            name
            for name, role in roles.items()
            if role in WEIGHT_KEYS[:2]
            and not (model.weights[name].requires_grad and name in translation.scored)
        ]
        self.weights = {} if is_meta else as_floats(translation)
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

    def scored_batch(self) -> list[torch.Tensor]:
        device = self.traces.inputs[0].device
        results = results_of(self.traces.training)
        return [
            *(torch.zeros(each.shape, dtype=each.dtype, device=device) for each in results),
            *self.traces.targets,
        ]

    def hold_to(self, module: torch.nn.Module, scoring: Scoring | None) -> list[InputError]:
        """Freezes what gets no gradient. Returns its refusal, if any, since one for an operator
        says more."""
        traces = self.traces
        try:
            with untouched(module):
                probe = Probe(module, traces.inputs)
                idle = probe.compare_training(traces.training)
                with in_eval_mode(module):
                    probe.compare_other_batch(traces.evaluation)
            if scoring is not None and traces.loss is not None:
                with untouched(scoring):
                    of_loss = Probe(scoring, self.scored_batch(), len(results_of(traces.training)))
                    unscored = of_loss.compare_training(traces.loss)
                    of_loss.compare_other_batch(traces.loss)
                idle = {name for name in idle if f"{MODULE_IN_LOSS}.{name}" in unscored}
        except InputError as fault:
            return [fault]
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            reason = str(error).strip().partition("\n")[0]
            return [
                InputError(
                    f"the module or its loss fails on inputs of {shapes_of(traces.inputs)}: "
                    f"{reason}"
                )
            ]
        active = {self.tensors[name].name for name in probe.trained if name not in idle}
        for key, weight in self.tensors.items():
            if weight.name not in active:
                self.tensors[key] = Weight(weight.name, weight.tensor.detach())
        return []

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
        translation = translate(self.traces, tensors, self.leaves)
        lists = (
            [*each["layers"], *each.get("loss", ())] for each in (self.layers, translation.file)
        )
        for ours, theirs in zip_longest(*lists):
            if ours != theirs:
                raise InputError(
                    f"the state changes a number in the layer {(ours or theirs)['name']}; "
                    "load it into the module, and make a new session"
                )
        for key in self.kept.keys() & given.keys():
            self.kept[key] = (
                given[key].detach() - updates if key in self.counters else given[key].detach()
            )
        return as_floats(translation)
