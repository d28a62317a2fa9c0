"""Trains a model in PyTorch, and prints its seconds a step after the first, and its peak MiB.

    [torchrun --nproc-per-node N] peer.py MODEL SIZE CLASSES BATCH STEPS eager|compiled|onednn

It gets one thread, channels-last tensors, fused attention, a fused optimizer and a batch that is
already in memory. Under torchrun it uses DistributedDataParallel over gloo. The mode onednn is
eager, with linear layers that go through oneDNN, since MKL is slow on processors from AMD.
"""

import os
import resource
import statistics
import sys
import time
from typing import Any

import timm
import torch
from timm.models.resnet import BasicBlock, downsample_conv
from torch import distributed, nn


def product(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """The product of a and b transposed, by oneDNN."""
    return torch.ops.mkldnn._linear_pointwise(a, b, bias, "none", [], "")


class OneDnnProducts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
    ) -> torch.Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor, ...]:
        x, weight = ctx.saved_tensors
        return product(dy, weight.t()), product(dy.t(), x.t()), dy.sum(0)


class OneDnnLinear(nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = OneDnnProducts.apply(x.reshape(-1, self.in_features), self.weight, self.bias)
        return y.view(*x.shape[:-1], self.out_features)


def cifar_resnet(depth: int, classes: int) -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16)]
    layers.append(nn.ReLU(inplace=True))
    before = 16
    for width in (16, 32, 64):
        for _ in range((depth - 2) // 6):
            stride = 1 if width == before else 2
            shortcut = None if stride == 1 else downsample_conv(before, width, 1, stride)
            layers.append(BasicBlock(before, width, stride, shortcut))
            before = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def make_model(name: str, size: int, classes: int) -> nn.Module:
    if name.startswith("vit"):
        _, scale, patch, _ = name.split("_")
        sizes = {"img_size": size, "patch_size": int(patch.removeprefix("patch"))}
        return timm.create_model(f"vit_{scale}_patch16_224", num_classes=classes, **sizes)
    if timm.is_model(name):
        return timm.create_model(name, num_classes=classes)
    return cifar_resnet(int(name.removeprefix("resnet")), classes)


def main(name: str, size: int, classes: int, batch: int, steps: int, mode: str) -> None:
    torch.set_num_threads(1)
    model = make_model(name, size, classes).to(memory_format=torch.channels_last)
    for layer in model.modules():
        if mode == "onednn" and isinstance(layer, nn.Linear):
            layer.__class__ = OneDnnLinear
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    if ranks > 1:
        distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    forward = torch.compile(model) if mode == "compiled" else model
    images = torch.randn(batch // ranks, 3, size, size).to(memory_format=torch.channels_last)
    labels = torch.randint(classes, (batch // ranks,))

    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.cross_entropy(forward(images), labels).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    if os.environ.get("RANK", "0") == "0":
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(statistics.mean(seconds[1:]), peak)
    if ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    size, classes, batch, steps = map(int, sys.argv[2:6])
    main(sys.argv[1], size, classes, batch, steps, sys.argv[6])
