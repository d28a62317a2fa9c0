"""Trains a model in PyTorch, and prints its seconds a step after the first, and its peak MiB.

    [torchrun --nproc-per-node N] peer.py MODEL SIZE CLASSES BATCH STEPS MODE

It gets one thread, channels-last tensors, fused attention, a fused optimizer and a batch that is
already in memory. Under torchrun it uses DistributedDataParallel over gloo. The mode onednn is
eager, with linear layers that go through oneDNN, since MKL is slow on processors from AMD.

In place of a mode, a folder from models.py is trained in a session of isotrain's.
"""

import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import distributed, nn

from models import losses, make_batch, make_model


def product(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """The product of a and b transposed, by oneDNN."""
    return torch.ops.mkldnn._linear_pointwise(a, b, bias, "none", [], "")


class OneDnnProducts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        dbias = dy.sum(0) if ctx.needs_input_grad[2] else None
        return product(dy, weight.t()), product(dy.t(), x.t()), dbias


def use_onednn(layer: nn.Module) -> None:
    """GPT-2's linear layers are called Conv1D, and hold their weights transposed."""
    is_transposed = type(layer).__name__ == "Conv1D"

    def forward(x: torch.Tensor) -> torch.Tensor:
        weight = layer.weight.t() if is_transposed else layer.weight
        y = OneDnnProducts.apply(x.reshape(-1, x.shape[-1]), weight, layer.bias)
        return y.view(*x.shape[:-1], -1)

    if is_transposed or isinstance(layer, nn.Linear):
        layer.forward = forward


Step = Callable[[torch.Tensor, torch.Tensor], object]


def step_of_pytorch(model: nn.Module, mode: str) -> Step:
    model = model.to(memory_format=torch.channels_last)
    if mode == "onednn":
        model.apply(use_onednn)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)
    if distributed.is_initialized():
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    forward = torch.compile(model) if mode == "compiled" else model

    def step(inputs: torch.Tensor, labels: torch.Tensor) -> None:
        optimizer.zero_grad()
        losses(forward(inputs), labels).mean().backward()
        optimizer.step()

    return step


def step_of_session(folder: str, batch: int) -> Step:
    import isotrain

    return isotrain.Session(folder, batch_size=batch, lr=1e-3, momentum=0.9, device="cpu").step


def main(name: str, size: int, classes: int, batch: int, steps: int, mode: str) -> None:
    torch.set_num_threads(1)
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    if ranks > 1:
        distributed.init_process_group("gloo")
    inputs, labels = make_batch(name, size, classes, batch // ranks)
    if mode in ("eager", "compiled", "onednn"):
        step = step_of_pytorch(make_model(name, size, classes), mode)
    else:
        step = step_of_session(mode, batch)

    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        step(inputs, labels)
        seconds.append(time.perf_counter() - start)
    if os.environ.get("RANK", "0") == "0":
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(statistics.mean(seconds[1:]), peak)
    if ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    size, classes, batch, steps = map(int, sys.argv[2:6])
    main(sys.argv[1], size, classes, batch, steps, sys.argv[6])
