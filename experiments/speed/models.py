"""The PyTorch modules of the benchmark. As a program, it exports one for isotrain.

    models.py MODEL SIZE CLASSES FOLDER

The model gpt2 is transformers', on SIZE tokens of CLASSES words. The others are timm's.
"""

import sys
from typing import Any

import timm
import torch
from timm.models.resnet import BasicBlock, downsample_conv
from torch import nn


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
    if name == "gpt2":
        from transformers import GPT2Config, GPT2LMHeadModel

        return GPT2LMHeadModel(GPT2Config(vocab_size=classes, use_cache=False))
    if name.startswith("vit"):
        _, scale, patch, _ = name.split("_")
        sizes = {"img_size": size, "patch_size": int(patch.removeprefix("patch"))}
        return timm.create_model(f"vit_{scale}_patch16_224", num_classes=classes, **sizes)
    if timm.is_model(name):
        return timm.create_model(name, num_classes=classes)
    return cifar_resnet(int(name.removeprefix("resnet")), classes)


def losses(output: Any, labels: torch.Tensor) -> torch.Tensor:
    if labels.ndim == 1:
        return nn.functional.cross_entropy(output, labels, reduction="none")
    each = nn.functional.cross_entropy(
        output.logits.flatten(0, 1), labels.flatten(), reduction="none"
    )
    return each.view_as(labels).mean(1)


def make_batch(name: str, size: int, classes: int, count: int) -> tuple[torch.Tensor, ...]:
    if name == "gpt2":
        return torch.randint(classes, (2, count, size)).unbind()
    images = torch.randn(count, 3, size, size).to(memory_format=torch.channels_last)
    return images, torch.randint(classes, (count,))


def export(name: str, size: int, classes: int, folder: str) -> None:
    import isotrain

    model = make_model(name, size, classes)
    inputs, labels = make_batch(name, size, classes, 1)
    if name == "gpt2":
        isotrain.export_model(model, inputs, folder, loss=losses, example_target=labels)
    else:
        isotrain.export_model(model, inputs, folder, mean=0.5, std=0.25)


if __name__ == "__main__":
    export(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
