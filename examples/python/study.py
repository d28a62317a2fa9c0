"""Finds the best layout of a PyTorch module on 64 H100s, and checks that layout on this machine.

pip install '.[torch]' matplotlib
python examples/python/study.py
"""

import argparse
import tempfile
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch import nn

import isotrain


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, max(width // 128, 4), batch_first=True)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.norm(x)
        x = x + self.attention(y, y, y)[0]
        return x + self.mlp(x)


class Hybrid(nn.Module):
    """Two convolutions, and a transformer over their pixels."""

    def __init__(self, width: int, depth: int, side: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 64, 4, stride=4), nn.GELU(), nn.Conv2d(64, width, 4, stride=4)
        )
        self.positions = nn.Parameter(0.02 * torch.randn(1, (side // 16) ** 2, width))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 1000)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        tokens = self.stem(images).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.norm(self.blocks(tokens)).mean(1))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--depth", type=int, default=16)
    parser.add_argument("--plot", type=Path, default=Path("study.png"))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large"), Path(folder, "small")
        with torch.device("meta"):  # a prediction needs no weights
            isotrain.export_model(
                Hybrid(options.width, options.depth, 224), torch.empty(1, 3, 224, 224), large
            )
        job = {"batch_size": 512, "grain": 8, "max_tp": 4, "opt": "adamw"}
        question = {**job, "model": large, "precision": "bf16", "cluster": "dgx-h100", "nodes": 8}
        best = isotrain.simulate(**question, search=True)
        rivals = [
            "dp=64",
            "dp=64,zero=3",
            "dp=32,tp=2",
            "dp=16,tp=4",
            "dp=32,pp=2",
            "dp=8,tp=2,pp=4",
        ]
        predictions = [best, *(isotrain.simulate(**question, layout=each) for each in rivals)]
        print(f"predicted best: {best['layout']}, at {best['step_seconds'] * 1e3:.1f} ms a step")

        # One machine holds all 64 ranks of a narrow copy, which has the same blocks and pairs.
        isotrain.export_model(
            Hybrid(32, options.depth, 32), torch.empty(1, 3, 32, 32), small, mean=0.5, std=0.5
        )
        verdict = isotrain.check(
            **job,
            model=small,
            data="synthetic",
            steps=2,
            no_eval=True,
            layout=best["layout"],
            virtual=True,
            out=Path(folder, "check"),
        )
        print(verdict)

    figure, (time, memory) = plt.subplots(1, 2, figsize=(11, 5), sharey=True, layout="constrained")
    names = [
        textwrap.fill(each["layout"].replace(",", " "), 40, break_on_hyphens=False)
        for each in predictions
    ]
    rows = range(len(names))
    colours = ["tab:green"] + ["tab:blue"] * len(rivals)
    usual, low, high = (
        [each[f"step_seconds{end}"] * 1e3 for each in predictions] for end in ("", "_low", "_high")
    )
    time.barh(rows, usual, color=colours, tick_label=names)
    time.hlines(rows, low, high, color="black")
    time.set(xlabel="predicted step and its range, ms", yinverted=True)
    memory.barh(rows, [each["peak_bytes"] / 2**30 for each in predictions], color=colours)
    memory.set(xlabel="predicted peak memory, GiB")
    outcome = "gives" if verdict else "does not give"
    figure.suptitle(f"64 H100s. The search's layout (green) {outcome} the bits of one rank")
    figure.savefig(options.plot, dpi=120)
    print(f"wrote {options.plot}")
    raise SystemExit(not verdict)


if __name__ == "__main__":
    main()
