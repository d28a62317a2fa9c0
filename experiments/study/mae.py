"""Writes ViT-L/16's masked autoencoder (He et al., 2022), without weights.   mae.py FOLDER"""

import sys

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

import isotrain

PATCH, PATCHES, SHOWN = 16, 196, 49


def blocks(width: int, depth: int) -> nn.Module:
    layers = (Block(width, 16, qkv_bias=True) for _ in range(depth))
    return nn.Sequential(*layers, nn.LayerNorm(width))


def taken(tokens: Tensor, places: Tensor) -> Tensor:
    return tokens.take_along_dim(places[..., None], 1)


class MaskedAutoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Conv2d(3, 1024, PATCH, PATCH)
        self.class_token = nn.Parameter(torch.zeros(1024))
        self.places = nn.Buffer(torch.zeros(PATCHES, 1024))
        self.encoder = blocks(1024, 24)
        self.narrow = nn.Linear(1024, 512)
        self.mask_token = nn.Parameter(torch.zeros(512))
        self.decoder_places = nn.Buffer(torch.zeros(1 + PATCHES, 512))
        self.decoder = blocks(512, 8)
        self.predict = nn.Linear(512, 3 * PATCH**2)

    def forward(self, images: Tensor) -> Tensor:
        """Each image's error on its hidden patches, which are normalized."""
        count = len(images)
        order = torch.rand(count, PATCHES, device=images.device).argsort(1)
        ranks = order.argsort(1)
        x = taken(self.embed(images).flatten(2).mT + self.places, order[:, :SHOWN])
        x = self.narrow(self.encoder(torch.cat([self.class_token.expand(count, 1, -1), x], 1)))
        patches = torch.cat([x[:, 1:], self.mask_token.expand(count, PATCHES - SHOWN, -1)], 1)
        x = torch.cat([x[:, :1], taken(patches, ranks)], 1) + self.decoder_places
        pixels = images.view(count, 3, 14, PATCH, 14, PATCH).permute(0, 2, 4, 3, 5, 1)
        target = nn.functional.layer_norm(pixels.reshape(count, PATCHES, -1), [3 * PATCH**2])
        errors = (self.predict(self.decoder(x))[:, 1:] - target).square().mean(2)
        return (errors * (ranks >= SHOWN)).sum(1, keepdim=True) / (PATCHES - SHOWN)


if __name__ == "__main__":
    with torch.device("meta"):
        module = MaskedAutoencoder()
    isotrain.export_model(
        module,
        torch.zeros(2, 3, 224, 224),
        sys.argv[1],
        loss=lambda errors, _: errors[:, 0],
        overwrite=True,
    )
