"""The two models, their batches and their rates, for both frameworks."""

import math
import os
from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import isotrain

STEPS = int(os.environ.get("STEPS", 900))
BATCH, GRAIN = 64, 16
Norm = Callable[[int], nn.Module]


class GhostBatchNorm(nn.BatchNorm2d):
    """Normalizes each grain by itself, as isotrain does, so that no layout changes its samples."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, track_running_stats=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([nn.BatchNorm2d.forward(self, grain) for grain in x.split(GRAIN)])


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, norm: Norm) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), norm(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), norm(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), norm(outputs)]
        self.shortcut = nn.Sequential(*(shortcut if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.shortcut(x))


class Patches(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(1, width, 7, 7)
        self.places = nn.Parameter(0.02 * torch.randn(16, width))

    def forward(self, images: Tensor) -> Tensor:
        return self.embed(images).flatten(2).mT.contiguous() + self.places


class Encoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.proj = (nn.Linear(width, width) for _ in range(4))
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        normal = self.norm1(x)
        q, k, v = (
            each(normal).unflatten(2, (-1, 16)).transpose(1, 2) for each in (self.q, self.k, self.v)
        )
        x = x + self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.fc2(F.gelu(self.fc1(self.norm2(x))))


class TokenMean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


def model_of(name: str, norm: Norm = nn.BatchNorm2d) -> nn.Sequential:
    torch.manual_seed(0)
    if name == "resnet":
        stem = nn.Sequential(nn.Conv2d(1, 16, 3, 1, 1, bias=False), norm(16), nn.ReLU())
        blocks = [Residual(*sizes, norm) for sizes in ((16, 16), (16, 32), (32, 64))]
        pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    else:
        stem, blocks = Patches(64), [Encoder(64) for _ in range(4)]
        pool = nn.Sequential(nn.LayerNorm(64), TokenMean())
    named = {f"block{index}": block for index, block in enumerate(blocks)}
    return nn.Sequential(OrderedDict(stem=stem, **named, pool=pool, head=nn.Linear(64, 10)))


def rate_of(name: str, step: int) -> float:
    peak = 0.1 if name == "resnet" else 3e-3
    return peak * min((step + 1) / 30, 1) * (1 + math.cos(math.pi * step / STEPS)) / 2


def loader() -> isotrain.DataLoader:
    return isotrain.DataLoader(data="fashion-mnist", batch_size=BATCH, drop_last=True)


def batch_of(data: isotrain.DataLoader, step: int) -> tuple[Tensor, Tensor]:
    images, labels = map(torch.from_numpy, data.batch(step))
    return images.flatten().view(images.shape), labels.long()  # with the strides of NCHW
