"""Pretrains a ViT as a masked autoencoder (He et al., 2022), and draws what it reconstructs."""

import argparse
import math

import matplotlib.pyplot as plt
import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from verify import verify

import isotrain

SIDE, PATCH, PATCHES, SHOWN = 7, 4, 49, 16


def as_patches(images: Tensor) -> Tensor:
    return images.view(-1, SIDE, PATCH, SIDE, PATCH).transpose(2, 3).reshape(-1, PATCHES, PATCH**2)


def as_images(patches: Tensor) -> Tensor:
    return patches.view(-1, SIDE, SIDE, PATCH, PATCH).transpose(2, 3).reshape(-1, 28, 28)


def taken(tokens: Tensor, places: Tensor) -> Tensor:
    return tokens.gather(1, places[..., None].expand(-1, -1, tokens.shape[-1]))


class Autoencoder(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.embed, self.predict = nn.Linear(PATCH**2, width), nn.Linear(width, PATCH**2)
        self.places = nn.Parameter(torch.randn(PATCHES, width) * 0.3)
        self.decoder_places = nn.Parameter(torch.randn(PATCHES, width) * 0.3)
        self.hidden = nn.Parameter(torch.zeros(width))
        self.encoder = nn.Sequential(*(Block(width, 4) for _ in range(3)), nn.LayerNorm(width))
        self.decoder = nn.Sequential(Block(width, 4), nn.LayerNorm(width))

    def forward(self, images: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Returns all patches, and which were hidden. With `noise`, the caller chooses those."""
        order = (torch.rand(len(images), PATCHES) if noise is None else noise).argsort(1)
        ranks = order.argsort(1)
        x = self.encoder(taken(self.embed(as_patches(images)) + self.places, order[:, :SHOWN]))
        x = torch.cat([x, self.hidden.expand(len(x), PATCHES - SHOWN, -1)], 1)
        return self.predict(self.decoder(taken(x, ranks) + self.decoder_places)), ranks >= SHOWN


def error_where_hidden(output: tuple[Tensor, Tensor], images: Tensor) -> Tensor:
    patches, is_hidden = output
    return ((patches - as_patches(images)).square().mean(2) * is_hidden).sum(1) / (PATCHES - SHOWN)


def draw(session: isotrain.Session, images: Tensor, path: str) -> None:
    patches, is_hidden = map(torch.from_numpy, session.predict(images))
    whole, is_hidden = as_patches(images), is_hidden[..., None]
    rows = {
        "shown": whole.masked_fill(is_hidden, math.nan),
        "filled in": torch.where(is_hidden, patches, whole),
        "original": whole,
    }
    figure, axes = plt.subplots(3, 1, figsize=(9, 2.5), layout="constrained")
    shades = plt.get_cmap("gray").with_extremes(bad="steelblue")
    for axis, (name, row) in zip(axes, rows.items(), strict=True):
        axis.imshow(torch.cat(list(as_images(row)), 1), shades, vmin=whole.min(), vmax=whole.max())
        axis.set(xticks=[], yticks=[], ylabel=name)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="fashion-mnist")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--picture", default="mae.png")
    given = parser.parse_args()
    torch.manual_seed(0)
    module, data = (
        Autoencoder(),
        isotrain.DataLoader(data=given.data, batch_size=32, drop_last=True),
    )

    def images_of(step: int) -> Tensor:
        return torch.from_numpy(data.batch(step)[0])

    # PyTorch draws other numbers, so for the comparison both are given the same.
    batches = [((images_of(step), torch.rand(32, PATCHES)), images_of(step)) for step in range(3)]
    verify(module, error_where_hidden, batches, lr=1e-3)

    session = isotrain.Session.from_torch(
        module,
        images_of(0),
        loss=error_where_hidden,
        example_target=images_of(0),
        batch_size=32,
        opt="adamw",
    )
    for step in range(given.steps):
        images = images_of(step)
        report = session.step(
            images, images, lr=3e-3 * min((step + 1) / 50, 1 - step / given.steps)
        )
        if step % 250 == 0 or step + 1 == given.steps:
            print(f"step {step + 1}: loss {report.loss:.4f}")
    draw(session, torch.from_numpy(next(iter(data.test_batches()))[0][:12]), given.picture)


if __name__ == "__main__":
    main()
