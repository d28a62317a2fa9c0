"""Gets the graph of a module from torch.export."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_unflatten
from torch.utils.checkpoint import CheckpointFunction

from isotrain._core import InputError
from isotrain._from_torch.probe import shapes_of, untouched
from isotrain._from_torch.views import SAMPLES

MODULE_IN_LOSS = "module"


@dataclass
class Traces:
    inputs: tuple[torch.Tensor, ...]
    training: ExportedProgram
    evaluation: ExportedProgram
    targets: tuple[torch.Tensor, ...] = ()
    loss: ExportedProgram | None = None
    """Of the module's results in training, and then the targets."""


@contextmanager
def returning_tensors(module: torch.nn.Module, only_logits: bool) -> Iterator[None]:
    """Leaves out what else a ModelOutput has, such as a cache."""

    def keep(_module: Any, _inputs: Any, output: Any) -> Any:
        if only_logits and torch.is_tensor(getattr(output, "logits", None)):
            return output.logits
        if not isinstance(output, Mapping) or not hasattr(output, "to_tuple"):
            return output
        kept = {
            key: each
            for key, each in output.items()
            if all(map(torch.is_tensor, tree_leaves(each)))
        }
        return type(output)(**kept)

    with module.register_forward_hook(keep):
        yield


def results_of(program: ExportedProgram) -> list[torch.Tensor]:
    """Tensors without values, of the shapes and types that it returns."""
    *_, output = program.graph.nodes
    return [each.meta["val"] for each in output.args[0] if isinstance(each, torch.fx.Node)]


class Scoring(torch.nn.Module):
    """A loss as a module. It holds the model, whose weights the loss may read."""

    def __init__(
        self,
        function: Callable[..., Any],
        module: torch.nn.Module,
        program: ExportedProgram,
        as_tuple: bool,
    ) -> None:
        super().__init__()
        self.function = function
        self.add_module(MODULE_IN_LOSS, module)
        *_, output = program.graph.nodes
        self.leaves = [... if isinstance(each, torch.fx.Node) else each for each in output.args[0]]
        self.build = lambda leaves: tree_unflatten(leaves, program.call_spec.out_spec)
        self.as_tuple = as_tuple

    def forward(self, *tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        output = self.build([next(given) if each is ... else each for each in self.leaves])
        targets = tuple(given)
        return self.function(output, targets if self.as_tuple else next(iter(targets), None))


def require_one_loss_each(program: ExportedProgram) -> None:
    shapes = [tuple(each.shape) for each in results_of(program)]
    if shapes not in ([(SAMPLES,)], [(SAMPLES, 1)]):
        raise InputError(
            f"the loss gives {', '.join(map(str, shapes)) or 'no tensor'} for {SAMPLES} samples; "
            "let it give "
            'one number for each, with reduction="none". A loss that couples samples, such as '
            "CLIP's, cannot be trained, since a layout may put them on different ranks"
        )


@contextmanager
def in_eval_mode(module: torch.nn.Module) -> Iterator[None]:
    modes = [(each, each.training) for each in module.modules()]
    try:
        module.eval()
        yield
    finally:
        for each, mode in modes:
            each.training = mode


def call_directly(function: Any, _preserves_draws: bool, *arguments: Any) -> Any:
    return function(*arguments)


def trace(
    module: torch.nn.Module, batch: Sequence[torch.Tensor], what: str = "the module"
) -> ExportedProgram:
    """Each part is in the mode that it has. What is recomputed is for the layout to say."""
    try:
        with untouched(module), mock.patch.object(CheckpointFunction, "apply", call_directly):
            return torch.export.export(module, tuple(batch), strict=False)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export cannot read {what} on inputs of {shapes_of(batch)}: {reason}"
        ) from error


def first_names(module: torch.nn.Module) -> dict[int, str]:
    """By the tensor's id. One that is shared has several, and so do those with the same memory."""
    named = (*module.named_buffers(), *module.named_parameters())
    names = {id(tensor): name for name, tensor in named}

    def extent(tensor: torch.Tensor) -> tuple[str, int, int]:
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        return str(tensor.device), tensor.data_ptr(), tensor.data_ptr() + last * tensor.itemsize

    stored = [each for _, each in named if each.numel() and not each.is_meta]
    for first, second in pairwise(sorted(stored, key=extent)):
        if extent(second)[:2] > (extent(first)[0], extent(first)[2]):
            continue
        if not first.is_set_to(second) or first.requires_grad != second.requires_grad:
            if not (first.requires_grad or second.requires_grad):
                continue
            raise InputError(
                f"{names[id(first)]} and {names[id(second)]} share memory, and are not one tensor; "
                "let them be one parameter, or clone one"
            )
        names[id(second)] = names[id(first)]
    return names
