"""Checks that weights pass between isotrain and timm, transformers or torchvision.

    pip install torch torchvision timm transformers safetensors h5py
    python experiments/interop/run.py [build/bin/iso-train]

For each model the library saves random weights. isotrain loads them, evaluates, trains two steps
under tensor and pipeline parallelism, evaluates again and exports. The library must accept the
export with no tensor missing or left over, and must reproduce both test losses.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import timm
import torch
import torchvision
import transformers
from safetensors.torch import load_file, save_file
from timm.models.resnet import BasicBlock, ResNet

ROOT = Path(__file__).parents[2]
TRAINER = sys.argv[1] if len(sys.argv) > 1 else str(ROOT / "build/bin/iso-train")
SAMPLE = ROOT / "data/fashion-mnist-sample"
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", "4"]
TEST_IMAGES = 32
MEAN, STD = 0.3, 0.35
BOUND = 1e-4  # relative, on the test loss
SHAPE: dict[str, Any] = {"in_chans": 1, "num_classes": 10}


def cifar_resnet(blocks: int) -> torch.nn.Module:
    """timm has no CIFAR ResNet, but its ResNet becomes one with a smaller stem."""
    model = ResNet(BasicBlock, (blocks,) * 3, channels=(16, 32, 64), **SHAPE)
    model.conv1 = torch.nn.Conv2d(1, 16, 3, padding=1, bias=False)
    model.bn1 = torch.nn.BatchNorm2d(16)
    model.maxpool = model.layer4 = torch.nn.Identity()
    model.layer1 = torch.nn.Sequential(*(BasicBlock(16, 16) for _ in range(blocks)))
    return model


def named(name: str, **settings: Any) -> Callable[[], torch.nn.Module]:
    return lambda: timm.create_model(name, **SHAPE, **settings)


TIMM_MODELS: dict[str, Callable[[], torch.nn.Module]] = {
    "resnet20": lambda: cifar_resnet(3),
    **{f"resnet{depth}": named(f"resnet{depth}") for depth in (18, 34, 50, 101, 152)},
    **{
        f"vit_{size}_patch14_28": named(f"vit_{size}_patch16_224", img_size=28, patch_size=14)
        for size in ("tiny", "small", "base")
    },
}
HUGGING_FACE_CONFIGS = {
    "ResNetConfig": transformers.ResNetConfig(num_channels=1, num_labels=10),
    "ResNetConfig, strides moved": transformers.ResNetConfig(
        num_channels=1,
        num_labels=10,
        depths=[1, 2, 1, 1],
        downsample_in_first_stage=True,
        downsample_in_bottleneck=True,
    ),
    "ViTConfig, no qkv bias": transformers.ViTConfig(
        num_channels=1,
        num_labels=10,
        image_size=28,
        patch_size=7,
        num_hidden_layers=2,
        qkv_bias=False,
    ),
}


def isotrain_loss(flags: list[str], out: Path, train: bool) -> float:
    command = [TRAINER, *flags, "--data", str(SAMPLE), "--eval-samples", str(TEST_IMAGES)]
    command += ["--mean", str(MEAN), "--std", str(STD), "--out", str(out), "--steps", "0"]
    if train:
        command = [*MPIRUN, *command, "--steps", "2", "--batch-size", "32", "--lr", "1e-3"]
        command += ["--layout", "tp=2,pp=2", "--export", str(out)]
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | as_root)
    with h5py.File(out / "log.h5") as log:
        assert json.loads(log.attrs["job"])["eval_samples"] == TEST_IMAGES
        return float(log["eval/loss"][-1])


def library_loss(model: torch.nn.Module) -> float:
    def payload(kind: str, first: int, count: int) -> torch.Tensor:
        data = gzip.decompress((SAMPLE / f"t10k-{kind}-ubyte.gz").read_bytes())
        return torch.tensor(list(data[first : first + count]))

    images = payload("images-idx3", 16, TEST_IMAGES * 784).view(-1, 1, 28, 28) / 255
    with torch.no_grad():
        output = model.eval()((images - MEAN) / STD)
    logits = getattr(output, "logits", output)
    return torch.nn.functional.cross_entropy(logits, payload("labels-idx1", 8, TEST_IMAGES)).item()


def round_trip(
    model: torch.nn.Module, flags: list[str], folder: Path, reload: Callable[[Path], Any]
) -> list[float]:
    """The relative differences in the loss, after loading and after exporting."""
    loaded = isotrain_loss(flags, folder / "loaded", train=False) / library_loss(model)
    trained = isotrain_loss(flags, folder / "trained", train=True)
    return [abs(loaded - 1), abs(trained / library_loss(reload(folder / "trained")) - 1)]


def check_timm(name: str, folder: Path) -> list[float]:
    def reload(export: Path) -> torch.nn.Module:
        if name != "resnet20":
            return timm.create_model(f"local-dir:{export}", pretrained=True)
        fresh = TIMM_MODELS[name]()
        fresh.load_state_dict(load_file(export / "model.safetensors"), strict=True)
        return fresh

    model = TIMM_MODELS[name]()
    for module in model.modules():  # timm starts each residual branch at zero, which hides it
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.3, 0.7)
    save_file(model.state_dict(), folder / "start.safetensors")
    flags = ["--model", name, "--init", str(folder / "start.safetensors")]
    return round_trip(model, flags, folder, reload)


def check_transformers(name: str, folder: Path) -> list[float]:
    auto = transformers.AutoModelForImageClassification

    def reload(export: Path) -> torch.nn.Module:
        model, report = auto.from_pretrained(export, output_loading_info=True)
        assert not any(report.values()), report
        assert list(transformers.AutoImageProcessor.from_pretrained(export).image_mean) == [MEAN]
        return model

    model = auto.from_config(HUGGING_FACE_CONFIGS[name])
    model.save_pretrained(folder / "start")
    return round_trip(model, ["--model", str(folder / "start")], folder, reload)


def check_torchvision(name: str, folder: Path) -> list[float]:
    """From the pickle of a wrapped model, through the command that the refusal gives."""
    model = torchvision.models.VisionTransformer(28, 14, 12, 3, 192, 768, num_classes=10)
    model.conv_proj = torch.nn.Conv2d(1, 192, 14, 14)
    torch.nn.init.normal_(model.heads.head.weight, std=0.1)
    torch.save(torch.nn.DataParallel(model).state_dict(), folder / "start.pth")
    flags = ["--model", "vit_tiny_patch14_28", "--init"]
    command = [TRAINER, *flags, str(folder / "start.pth"), "--data", str(SAMPLE)]
    refusal = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    subprocess.run(refusal.splitlines()[-1], shell=True, check=True)
    return round_trip(
        model,
        [*flags, str(folder / "start.safetensors")],
        folder,
        lambda export: timm.create_model(f"local-dir:{export}", pretrained=True),
    )


def main() -> int:
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    print(f"timm {timm.__version__}, transformers {transformers.__version__}")
    print(f"{'model':30}{'loaded':>9}{'exported':>10}")
    agree = True
    for names, check in (
        (TIMM_MODELS, check_timm),
        (HUGGING_FACE_CONFIGS, check_transformers),
        (["torchvision's ViT"], check_torchvision),
    ):
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                errors = check(name, Path(folder))
            print(f"{name:30}{errors[0]:9.1e}{errors[1]:10.1e}", flush=True)
            agree = agree and all(error <= BOUND for error in errors)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
