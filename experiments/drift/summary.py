"""Prints the table, and draws the distances.   summary.py FOLDER PICTURE"""

import itertools
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from job import batch_of, loader, model_of
from matplotlib.axes import Axes
from numpy.typing import NDArray
from safetensors.torch import load_file

import isotrain

MODELS = {"resnet": "ResNet-8, SGD", "vit": "ViT, AdamW"}
LAYOUTS = {
    "ddp": ("DDP", "tab:blue", "-"),
    "fsdp": ("FSDP2", "tab:cyan", (0, (2, 4))),
    "pp": ("pipeline", "tab:purple", (3, (1, 5))),
    "tp": ("tensor parallel", "tab:orange", "-"),
}
LEAST_SHOWN = 1e-10


def accuracy_of(name: str, run: Path) -> float:
    """BatchNorm's statistics are taken anew, in the same way for every run."""
    model, data = model_of(name), loader()
    model.load_state_dict(load_file(run / "model.safetensors"), strict=False)
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([batch_of(data, step) for step in range(30)], model)
        model.eval()
        hits = [model(torch.from_numpy(x)).argmax(1).numpy() == y for x, y in data.test_batches()]
    return float(np.concatenate(hits).mean())


def final_distance(reference: Path, run: Path) -> float:
    first, second = (
        torch.cat(
            [each.flatten() for _, each in sorted(load_file(folder / "model.safetensors").items())]
        )
        for folder in (reference, run)
    )
    return float((first - second).norm() / first.norm())


def distances(reference: Path, run: Path) -> NDArray[np.float64]:
    """After each step: from the sketches of a recorded run, and 0 where the digests are equal."""
    first, second = isotrain.read_log(reference), isotrain.read_log(run)
    if not first.tensors:
        return np.where(first.train["digest"] == second.train["digest"], 0, np.nan)
    a, b = first.tensors["weights"], second.tensors["weights"]
    apart = a.sketch - b.sketch[:, [b.names.index(name) for name in a.names]]
    return (np.linalg.norm(apart, axis=(1, 2)) / np.linalg.norm(a.norm, axis=1))[1:]


def print_rows(name: str, folder: Path, framework: str) -> None:
    reference, runs = folder / f"{framework}-one", sorted(folder.glob(f"{framework}-*"))
    for run in runs:
        line = f"{name} {run.name:16} {accuracy_of(name, run):.2%}"
        if run != reference:
            verdict = isotrain.check(reference, run).details["runs"][1]
            exact, estimate = final_distance(reference, run), distances(reference, run)[-1]
            line += f" {exact:.2e} (sketches {estimate:.2e}) {verdict['detail']}"
        print(line)
    print(
        "  identical:",
        [(a.name, b.name) for a, b in itertools.combinations(runs, 2) if isotrain.check(a, b)],
    )


def draw(axis: Axes, folder: Path) -> None:
    for layout, (label, colour, style) in LAYOUTS.items():
        apart = distances(folder / "pytorch-one", folder / f"pytorch-{layout}")
        steps = np.arange(1, len(apart) + 1)
        axis.plot(
            steps, apart, color=colour, linestyle=style, linewidth=2, label=f"PyTorch, {label}"
        )
    own = [distances(folder / "isotrain-one", folder / f"isotrain-{layout}") for layout in LAYOUTS]
    axis.plot(
        steps, np.max(own, axis=0), color="tab:green", linewidth=3, label="isotrain, all four"
    )
    axis.set_yscale("symlog", linthresh=LEAST_SHOWN, linscale=1.5)
    axis.set(xlabel="step", ylim=(-LEAST_SHOWN / 3, 1), yticks=[0, *np.logspace(-9, 0, 4)])
    axis.minorticks_off()
    axis.grid(alpha=0.25)
    axis.spines[["top", "right"]].set_visible(False)


def main(out: str, picture: str) -> None:
    figure, axes = plt.subplots(1, 2, figsize=(9, 2.9), sharey=True, layout="constrained")
    for axis, (name, title) in zip(axes, MODELS.items(), strict=True):
        for framework in "pytorch", "isotrain":
            print_rows(name, Path(out, name), framework)
        draw(axis, Path(out, name))
        axis.set_title(title, loc="left", fontsize="medium")
    axes[0].set_ylabel("distance of the weights\nfrom one process's")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
