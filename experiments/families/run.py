"""Holds a member of each family of timm's, and other libraries' classifiers, to PyTorch.

run.py [--no-cuda] [NAME...], where a name may start with torchvision/ or transformers/.
"""

import argparse
import contextlib
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch

import isotrain

sys.path.append(str(Path(__file__).parents[2] / "tests/python"))
from against_torch import batches, fingerprint, one_step_errors, with_live_weights

CLASSES = 10
MOST_BATCHES = 5
SIDES = (64, 96, 128)
"""Those that are tried before a model's own."""


def without_dropout(module: torch.nn.Module) -> torch.nn.Module:
    """Its masks would differ."""
    for part in module.modules():
        for key in ("p", "drop_prob", "drop_rate", "dropout", "attention_dropout"):
            if isinstance(getattr(part, key, None), float):
                setattr(part, key, 0.0)
    return module


def candidates(name: str) -> Iterator[tuple[Callable[[], Any], int]]:
    """Ways to make a model, each with the side of its images, from the smallest on."""
    library, _, own = name.rpartition("/")
    if library == "transformers":
        import transformers

        config = transformers.AutoConfig.for_model(
            own, num_labels=CLASSES, image_size=224 if own == "swin" else 64
        )
        if own == "beit":
            config.use_relative_position_bias = True
        yield (
            lambda: transformers.AutoModelForImageClassification.from_config(config),
            config.image_size,
        )
    elif library == "torchvision":
        from torchvision.models import get_model

        for side in (*SIDES, 224, 299):
            sized = {"image_size": side} if own.startswith("vit") else {}
            yield partial(get_model, own, num_classes=CLASSES, **sized), side
    else:
        usual: Any = timm.get_pretrained_cfg(own)
        for side in (*SIDES, usual.input_size[-1]):
            sized = {"img_size": side} if usual.fixed_input_size else {}
            yield partial(timm.create_model, own, num_classes=CLASSES, **sized), side


def smallest(name: str) -> tuple[torch.nn.Module, int]:
    for make, side in candidates(name):
        with (
            contextlib.suppress(RuntimeError, AssertionError, ValueError, TypeError),
            torch.no_grad(),
        ):
            torch.manual_seed(0)
            module = make()
            module.train()(torch.randn(2, 3, side, side))
            return with_live_weights(without_dropout(module)), side
    raise RuntimeError(f"{name} takes none of the sizes that were tried")


def grain_for(folder: str) -> int:
    """BatchNorm needs 8 values."""
    for grain in (1, 2, 4):
        with contextlib.suppress(isotrain.InputError):
            isotrain.simulate(
                model=folder, cluster="dgx-h100", batch_size=grain, grain=grain, layout="dp=1"
            )
            return grain
    return 8


def accuracy(module: torch.nn.Module, folder: str, shape: tuple[int, ...]) -> list[str]:
    """A ReLU that switches between fp32 and float64 spoils some batches, and a fault spoils all."""
    tried = []
    for images, labels in batches(shape, CLASSES, MOST_BATCHES):
        session = isotrain.Session(folder, batch_size=len(images), device="cpu")
        tried.append(one_step_errors(module, session, images, labels))
        if tried[-1][0]["gradients"] <= 1e-3:
            break
    ours = min((each[0] for each in tried), key=lambda each: each["gradients"])
    theirs = min(each[1]["gradients"] for each in tried)
    return [f"{each:.0e}" for each in (ours["logits"], ours["buffers"], ours["gradients"], theirs)]


def row(name: str, folder: str, with_cuda: bool) -> list[str]:
    module, side = smallest(name)
    isotrain.export_model(module, torch.zeros(1, 3, side, side), folder)
    grain = grain_for(folder)
    figures = accuracy(module, folder, (max(grain, 2), 3, side, side))
    del module

    def alike(grains: int, **other: str) -> str:
        data = batches((grains * grain, 3, side, side), CLASSES, 1)
        one, second = (
            fingerprint(folder, data, grain=grain, lr=1e-3, **{"device": "cpu", **flags})
            for flags in ({}, other)
        )
        return "identical" if one == second else "DIFFERENT"

    verdicts = [
        alike(2, layout="dp=2,tp=2,pp=2,zero=3"),
        *([alike(1, device="cuda")] if with_cuda else []),
    ]
    best = isotrain.simulate(model=folder, cluster="dgx-h100", batch_size=64, grain=8, search=True)
    command: list[Any] = [
        Path(isotrain.__file__).with_name("bin") / "iso-sim",
        "--model",
        folder,
        "--cluster=dgx-h100",
        "--print-model",
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [
        str(side),
        *figures,
        *verdicts,
        "fits" if best["fits"] else "none fits",
        re.findall(r"--tp divides (\S+)", printed)[0],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=Path(__file__).with_name("members.txt").read_text().split()
    )
    parser.add_argument("--no-cuda", action="store_true")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    heads = ["model", "side", "logits", "buffers", "gradients", "PyTorch's in fp32", "8 ranks"]
    heads += [*([] if given.no_cuda else ["CUDA"]), "search", "divided"]
    print("|", " | ".join(heads), "|\n|" + "---|" * len(heads))
    for name in given.names:
        with tempfile.TemporaryDirectory() as folder:
            try:
                cells = row(name, folder, not given.no_cuda)
            except (isotrain.InputError, isotrain.RunError) as error:
                cells = [str(error).replace(folder, "").replace("\n", "; ")]
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
