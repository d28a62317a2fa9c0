"""What a recorded log says of how its run was set up."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor

PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16")
"""From the finest to the coarsest."""
TYPE_NAMES = {torch.float64: "fp64", torch.float16: "fp16", torch.bfloat16: "bf16"}


def coarsest(precisions: Iterable[str]) -> str:
    return max(precisions, key=PRECISIONS.index, default="fp32")


def precision_of(parameters: Iterable[torch.Tensor], losses: Iterable[Any]) -> str:
    """The coarsest type of the parameters and in the losses' graphs, where autocast shows. A GPU
    may multiply float32 as tf32."""
    found = {TYPE_NAMES.get(each.dtype, "tf32" if each.is_cuda else "fp32") for each in parameters}
    nodes: list[Any] = [getattr(loss, "grad_fn", None) for loss in losses]
    seen = {None}
    while nodes:
        if (node := nodes.pop()) not in seen:
            seen.add(node)
            found.update(TYPE_NAMES.get(each.dtype, "fp64") for each in node._input_metadata)
            nodes.extend(following for following, _ in node.next_functions)
    return coarsest(found)


def parallelisms_of(modules: Sequence[nn.Module]) -> set[str]:
    inner = [each for module in modules for each in module.modules()]
    meshes = [
        each.device_mesh.ndim
        for module in modules
        for each in module.parameters()
        if isinstance(each, DTensor)
    ]
    found = {
        "ddp": any(isinstance(each, nn.parallel.DistributedDataParallel) for each in inner),
        "fsdp": any(isinstance(each, FSDPModule) for each in inner),
    }
    found["dtensor"] = max(meshes, default=0) > found["fsdp"]
    return {name for name, is_used in found.items() if is_used}


def environment_of(
    parameters: Sequence[torch.Tensor], optimizers: Sequence[torch.optim.Optimizer]
) -> dict[str, Any]:
    """iso-check names the fields in which two runs differ, as clues."""
    on_gpu = next((each.device for each in parameters if each.is_cuda), None)
    environment = {
        "torch": str(torch.__version__),
        "processor": platform.machine() if on_gpu is None else torch.cuda.get_device_name(on_gpu),
        "threads": torch.get_num_threads(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
    }
    for optimizer in optimizers[:1]:
        environment["optimizer"] = type(optimizer).__name__
        for key, value in optimizer.defaults.items():
            if key != "lr" and isinstance(value, int | float | tuple):
                environment.setdefault(key, str(value))
    return environment
