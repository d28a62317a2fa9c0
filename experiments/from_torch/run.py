"""Trains unmodified models from PyTorch: against PyTorch in float64, and 8 MPI ranks against one.

PYTHONPATH=build/python build/python-venv/bin/python experiments/from_torch/run.py
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from torchvision import models

import isotrain

sys.path += [str(Path(__file__).parents[2] / each) for each in ("examples/python", "tests/python")]
from against_torch import batches, errors, own_errors
from study import Hybrid

# With the side of the images, and a learning rate at which five steps stay calm.
MODELS: dict[str, tuple[Callable[[], torch.nn.Module], int, float]] = {
    "resnet18": (models.resnet18, 64, 1e-3),
    "resnet50": (lambda: models.resnet50(zero_init_residual=True), 64, 1e-3),
    "resnext50_32x4d": (lambda: models.resnext50_32x4d(zero_init_residual=True), 64, 1e-3),
    "vgg11": (lambda: models.vgg11(dropout=0), 64, 1e-3),
    "vit_tiny_patch16_224": (lambda: timm.create_model("vit_tiny_patch16_224"), 224, 1e-3),
    "Hybrid": (lambda: Hybrid(64, 2, 64), 64, 1e-2),
}


def main() -> None:
    warnings.filterwarnings("ignore", "nothing says how")
    print("| model | export | logits | losses | updates | PyTorch's fp32 updates | 8 ranks |")
    print("|---|---:|---:|---:|---:|---:|---|")
    for name in sys.argv[1:] or MODELS:
        make, side, lr = MODELS[name]
        torch.manual_seed(0)
        module, data = make(), batches((8, 3, side, side), 1000)
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            isotrain.export_model(module, data[0][0], folder)
            seconds = time.perf_counter() - start
            verdict = isotrain.check(
                model=folder,
                data="synthetic",
                batch_size=8,
                grain=2,
                steps=5,
                lr=lr,
                momentum=0.9,
                layout="dp=2,tp=2,pp=2",
                no_predict=True,
                out=Path(folder, "check"),
            )
        found = errors(module, data, lr)
        figures = [found["logits"], found["loss"], found["weights"], own_errors(module, data, lr)]
        cells = [
            name,
            f"{seconds:.0f} s",
            *(f"{each:.0e}" for each in figures),
            "identical" if verdict.identical else "DIFFERENT",
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
