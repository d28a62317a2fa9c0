"""Checks pretrained models against PyTorch, from image files to logits, and fine-tuning.

    pip install torch torchvision timm transformers h5py 'pillow>=13'
    python experiments/pretrained/run.py [FOLDER_OF_BINARIES]

It downloads four models, and writes an image folder of JPEG and PNG files in odd sizes. isotrain
and the model's own library each decode, preprocess and classify those. Then isotrain fine-tunes
each model on the folder's three classes, and the library must load the export with those labels
and give the same logits through the exported preprocessing.
"""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import timm
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from torchvision.datasets import ImageFolder

ROOT = Path(__file__).parents[2]
TRAINER = Path(sys.argv[1] if len(sys.argv) > 1 else ROOT / "build/bin") / "iso-train"
MODELS = [
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
]
CLASSES = {1: "trouser", 8: "bag", 9: "boot"}
BOUND = 1e-4  # of the largest logit


def write_image_folder(folder: Path) -> None:
    """Fashion-MNIST images, enlarged and tinted: every third goes into the test split."""
    sample = ROOT / "data/fashion-mnist-sample"
    pixels = gzip.decompress((sample / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((sample / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    for label, name in CLASSES.items():
        for number, i in enumerate([i for i in range(len(labels)) if labels[i] == label][:12]):
            grey = Image.frombytes("L", (28, 28), pixels[784 * i : 784 * (i + 1)])
            grey = grey.resize((150 + 37 * number + label, 420 - 23 * number))
            image = Image.merge("RGB", [grey.point(lambda v, k=k: v * k // 9) for k in (9, 7, 4)])
            path = folder / ("train" if number % 3 else "val") / name
            path.mkdir(parents=True, exist_ok=True)
            image.save(path / f"{number}.{'jpg' if number % 2 else 'png'}")


def isotrain_logits(model: str, data: Path, out: Path, *flags: str) -> torch.Tensor:
    command = [str(TRAINER), "--model", model, "--data", str(data), "--logits", str(out), *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with h5py.File(out) as file:
        return torch.tensor(file["logits"][:])


@torch.no_grad()
def library_logits(folder: str, images: list[Image.Image], is_timm: bool) -> torch.Tensor:
    if is_timm:
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack([transform(image) for image in images]))
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    classifier = transformers.AutoModelForImageClassification.from_pretrained(folder).eval()
    return classifier(**processor(images, return_tensors="pt")).logits


def difference(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    return ((ours - theirs).abs().max() / theirs.abs().max()).item()


def check(name: str, work: Path) -> list[float]:
    folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    data, is_timm = work / "images", name.startswith("timm/")
    test = ImageFolder(str(data / "val"))
    images = [image for image, _ in test]
    out = work / name
    ours = isotrain_logits(folder, data, out / "loaded.h5", "--steps", "0", "--num-classes", "1000")
    errors = [difference(ours, library_logits(folder, images, is_timm))]
    recipe = ["--epochs", "5", "--batch-size", "8", "--opt", "adamw"]
    recipe += ["--lr", "1e-4" if "vit" in name else "1e-3"]
    ours = isotrain_logits(folder, data, out / "tuned.h5", *recipe, "--export", str(out))
    errors.append(difference(ours, library_logits(str(out), images, is_timm)))
    config = json.loads((out / "config.json").read_text())
    labels = config["label_names"] if is_timm else list(config["id2label"].values())
    assert labels == test.classes, labels
    correct = (ours.argmax(1) == torch.tensor(test.targets)).sum()
    print(f"{name:30}{errors[0]:9.1e}{errors[1]:12.1e}{correct:6} of {len(images)}", flush=True)
    return errors


def main() -> int:
    transformers.logging.disable_progress_bar()
    print(f"timm {timm.__version__}, transformers {transformers.__version__}")
    print(f"{'model':30}{'loaded':>9}{'fine-tuned':>12}{'correct':>12}")
    with tempfile.TemporaryDirectory() as work:
        write_image_folder(Path(work) / "images")
        errors = [error for name in MODELS for error in check(name, Path(work))]
    return 0 if all(error <= BOUND for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
