"""Exports published weights, compares the logits, tunes a step, and loads the weights back.

published.py [NAME...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from safetensors.torch import load_file

import isotrain

sys.path.append(str(Path(__file__).parents[2] / "tests/python"))
from against_torch import distance

NAMES = (
    "resnet18.a1_in1k",
    "swin_tiny_patch4_window7_224",
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
)


def published(name: str) -> Any:
    torch.manual_seed(0)  # as the export does, for a classifier that was not published
    if "/" in name:
        return transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    return timm.create_model(name, pretrained=True).eval()


def logits_of(module: Any, images: torch.Tensor) -> Any:
    output = module(images)
    return getattr(output, "logits", output)


def main() -> None:
    print("| model | logits | change by tuning | logits after loading back |\n|---|---|---|---|")
    images = torch.randn(2, 3, 224, 224)
    for name in sys.argv[1:] or NAMES:
        with tempfile.TemporaryDirectory() as folder:
            start, tuned = Path(folder, "start"), Path(folder, "tuned")
            command: list[Any] = [
                sys.executable,
                "-m",
                "isotrain.export",
                name,
                start,
                "--pretrained",
            ]
            subprocess.run(command, check=True, capture_output=True)
            module = published(name)
            before = isotrain.Session(start, batch_size=2).predict(images)
            figures = [distance(before, logits_of(module, images))]
            isotrain.train(
                model=start,
                data="synthetic",
                batch_size=2,
                steps=1,
                lr=1e-3,
                no_eval=True,
                export=tuned,
            )
            after = isotrain.Session(tuned, batch_size=2).predict(images)
            module.load_state_dict(load_file(tuned / "model.safetensors"), strict=False)
            figures += [distance(after, before), distance(after, logits_of(module, images))]
        print("|", " | ".join([name, *(f"{each:.0e}" for each in figures)]), "|", flush=True)


if __name__ == "__main__":
    main()
