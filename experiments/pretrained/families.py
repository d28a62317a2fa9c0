"""Checks ResNeXt, ResNet-D, DeiT III and DINOv2 at full size, with weights in and out.

timm's models have random weights. facebook/dinov2-small has its published ones and no classifier,
so it takes the one that isotrain draws.
"""

import sys
import tempfile
from pathlib import Path

import timm
import torch
import transformers
from huggingface_hub import snapshot_download
from run import BOUND, difference, isotrain_logits, library_logits, write_image_folder
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf
from torchvision.datasets import ImageFolder

TIMM_MODELS = [
    "resnext50_32x4d",
    "resnet50d",
    "deit3_small_patch16_224",
    "vit_small_patch14_dinov2",
    "vit_small_patch14_reg4_dinov2",
]
DINOV2 = "facebook/dinov2-small"


def save_random(name: str, folder: Path) -> None:
    """No scale stays near 0, where it would hide its branch."""
    model = timm.create_model(name, num_classes=3)
    for key, weight in model.named_parameters():
        if weight.dim() == 1 and not key.endswith("bias"):
            weight.data.uniform_(0.2, 0.8)
    save_for_hf(model, str(folder), safe_serialization=True)


def add_classifier(published: str, exported: Path, folder: Path) -> None:
    config = transformers.AutoConfig.from_pretrained(published, num_labels=3)
    transformers.AutoImageProcessor.from_pretrained(published).save_pretrained(folder)
    config.save_pretrained(folder)
    tensors = {f"dinov2.{k}": v for k, v in load_file(f"{published}/model.safetensors").items()}
    ours = load_file(exported / "model.safetensors")
    tensors |= {key: ours[key] for key in ["classifier.weight", "classifier.bias"]}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def check(name: str, work: Path) -> float:
    given, exported, is_timm = work / name / "given", work / name / "exported", name != DINOV2
    source = str(given)
    if is_timm:
        save_random(name, given)
    else:
        source = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    flags = ["--steps", "0", "--eval-samples", "2", "--export", str(exported)]
    ours = isotrain_logits(source, work / "images", work / name / "logits.h5", *flags)
    if not is_timm:
        add_classifier(source, exported, given)
    images = [image for image, _ in ImageFolder(str(work / "images/val"))][:2]
    errors = [difference(ours, library_logits(str(f), images, is_timm)) for f in (given, exported)]
    print(f"{name:32}{errors[0]:9.1e}{errors[1]:9.1e}", flush=True)
    return max(errors)


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        write_image_folder(Path(scratch) / "images")
        sys.exit(max(check(each, Path(scratch)) for each in [*TIMM_MODELS, DINOV2]) > BOUND)
