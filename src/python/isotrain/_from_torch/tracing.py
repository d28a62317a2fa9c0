"""Gets the graph of a module from torch.export."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.utils.checkpoint import CheckpointFunction

from isotrain._core import InputError
from isotrain._from_torch.probe import untouched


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


def trace(module: torch.nn.Module, batch: torch.Tensor) -> ExportedProgram:
    """Each part is in the mode that it has. What is recomputed is for the layout to say."""
    try:
        with untouched(module), mock.patch.object(CheckpointFunction, "apply", call_directly):
            return torch.export.export(module, (batch,), strict=False)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export cannot read the module on inputs of {tuple(batch.shape)}: {reason}"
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
