"""Trains a small ViT with a scaled-down `deit` recipe, in isotrain and in timm."""

import gzip
import json
import math
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any

import h5py
import numpy as np
import timm.data
import timm.loss
import timm.optim
import torch
from PIL import Image
from timm.data.distributed_sampler import RepeatAugSampler

TRAINER = Path(__file__).parents[2] / "build/bin/iso-train"
DATA = Path("/usr/share/datasets/fashion-mnist")
NAME = "deit_tiny_patch16_224"
SIZES = {
    "img_size": 28,
    "patch_size": 7,
    "in_chans": 1,
    "num_classes": 10,
    "embed_dim": 48,
    "depth": 3,
}
SAMPLES, BATCH, EPOCHS, RATE, MEAN, DEVIATION = 12288, 128, 6, 2e-3, 0.286, 0.353


def isotrain_accuracy(seed: int, folder: Path) -> float:
    config = folder / "config.json"
    config.write_text(json.dumps({"architecture": NAME, "model_args": SIZES, "pretrained_cfg": {}}))
    flags = (
        f"--recipe deit --model {config} --data {DATA} --train-samples {SAMPLES} --seed {seed} "
        f"--batch-size {BATCH} --epochs {EPOCHS} --warmup-epochs 1 --lr {RATE} --crop-pct 1 "
        f"--image-size 28 --in-chans 1 --mean {MEAN} --std {DEVIATION} "
        f"--logits {folder}/{seed}.h5"
    )
    subprocess.run([TRAINER, *flags.split()], check=True, stdout=subprocess.DEVNULL)
    with h5py.File(folder / f"{seed}.h5") as file:
        return float((file["logits"][:].argmax(1) == file["labels"][:]).mean())


def read_split(split: str) -> tuple[np.ndarray, torch.Tensor]:
    def payload(kind: str, header_bytes: int) -> np.ndarray:
        data = gzip.decompress((DATA / f"{split}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    labels = torch.tensor(payload("labels-idx1", 8)).long()
    return payload("images-idx3", 16).reshape(-1, 28, 28), labels


def rate_at(step: int) -> float:
    warm_up = SAMPLES // BATCH
    if step < warm_up:
        return RATE * (step + 1) / warm_up
    done = (step - warm_up) / ((EPOCHS - 1) * warm_up)
    return 1e-5 + (RATE - 1e-5) * (1 + math.cos(math.pi * done)) / 2


def timm_accuracy(seed: int, _folder: Path) -> float:
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
    images, labels = read_split("train")
    model = timm.create_model(NAME, drop_path_rate=0.1, **SIZES)
    optimizer = timm.optim.create_optimizer_v2(model, "adamw", lr=RATE, weight_decay=0.05)
    transform: Any = timm.data.create_transform(
        (1, 28, 28),
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
        mean=(MEAN,),
        std=(DEVIATION,),
    )
    mix = timm.data.Mixup(0.8, 1.0, label_smoothing=0.1, num_classes=10)
    sampler = RepeatAugSampler(range(SAMPLES), num_replicas=1, rank=0)
    for epoch in range(EPOCHS):
        sampler.set_epoch(1000 * seed + epoch)
        for step, batch in enumerate(torch.tensor(list(sampler)).split(BATCH)):
            inputs = torch.stack([transform(Image.fromarray(images[i])) for i in batch])
            inputs, targets = mix(inputs, labels[batch])
            for group in optimizer.param_groups:
                group["lr"] = rate_at(epoch * SAMPLES // BATCH + step)
            optimizer.zero_grad()
            timm.loss.SoftTargetCrossEntropy()(model(inputs), targets).backward()
            optimizer.step()
    images, labels = read_split("t10k")
    with torch.no_grad():
        logits = model.eval()((torch.tensor(images)[:, None] / 255 - MEAN) / DEVIATION)
    return (logits.argmax(1) == labels).float().mean().item()


def three_seeds(accuracy: Callable[[int, Path], float]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        results = [accuracy(seed, Path(folder)) for seed in range(3)]
    print(accuracy.__name__, *(f"{each:.2%}" for each in results), f"mean {mean(results):.2%}")
    return results


if __name__ == "__main__":
    torch.set_num_threads(1)
    both = [three_seeds(isotrain_accuracy), three_seeds(timm_accuracy)]
    spread = max(max(results) - min(results) for results in both)
    sys.exit(abs(mean(both[0]) - mean(both[1])) > spread)
