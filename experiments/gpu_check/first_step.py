"""Compares isotrain's first step in bf16 with PyTorch's in fp32, on the same weights and images.

    python3 first_step.py cuda|cpu PYTORCH_DEVICE BATCH MODEL...

The loss and the gradient's norm may each be off by 1%, or by three times as much as they are under
PyTorch's own autocast.
"""

import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import torch
from peer import image_size, timm_model
from safetensors.torch import save_file

MEAN, STD = 0.5, 0.25


def write_idx(path: Path, values: torch.Tensor) -> None:
    header = struct.pack(f">2xBB{values.dim()}I", 8, values.dim(), *values.shape)
    path.write_bytes(header + values.byte().numpy().tobytes())


def pytorch_step(
    model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor, in_bf16: bool
) -> list[float]:
    model.zero_grad()
    with torch.autocast(images.device.type, torch.bfloat16, enabled=in_bf16):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    return [loss.item(), torch.nn.utils.clip_grad_norm_(model.parameters(), torch.inf).item()]


def isotrain_step(name: str, device: str, batch: int, folder: Path) -> list[float]:
    flags = (
        f"--model {name} --device {device} --precision bf16 --batch-size {batch} --grain {batch}"
    )
    flags += f" --steps 1 --num-classes 1000 --mean {MEAN} --std {STD} --no-eval --no-checkpoint"
    files = ["--data", folder / "data", "--init", folder / "model.safetensors", "--out", folder]
    subprocess.run(["iso-train", *flags.split(), *map(str, files)], check=True)
    with h5py.File(folder / "log.h5") as log:
        return [float(log["train/loss"][0]), float(log["train/grad_norm"][0])]


def compare(name: str, device: str, pytorch_device: str, batch: int) -> tuple[bool, str]:
    torch.manual_seed(0)
    model = timm_model(name)
    for module in model.modules():  # timm starts each residual branch at zero, which would hide it
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.clamp_(min=0.25)
    pixels = torch.randint(256, (batch, image_size(name), image_size(name), 3))
    images = ((pixels.permute(0, 3, 1, 2) / 255 - MEAN) / STD).to(pytorch_device)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        save_file(model.state_dict(), folder / "model.safetensors")
        model.to(pytorch_device)
        # With the likeliest of the classes that a byte can name, wrong logits raise the loss.
        with torch.no_grad():
            labels = model(images)[:, :256].argmax(1)
        (folder / "data").mkdir()
        write_idx(folder / "data/train-images-idx3-ubyte", pixels)
        write_idx(folder / "data/train-labels-idx1-ubyte", labels.cpu())
        ours = isotrain_step(name, device, batch, folder)
    exact, autocast = (pytorch_step(model, images, labels, in_bf16) for in_bf16 in (False, True))
    passes = all(
        abs(own - value) <= max(0.01 * value, 3 * abs(rounded - value))
        for own, value, rounded in zip(ours, exact, autocast, strict=True)
    )
    loss = f"loss {ours[0]:.4f} against {exact[0]:.4f}"
    return passes, f"{name} {loss}, norm {ours[1]:.4g} against {exact[1]:.4g}"


if __name__ == "__main__":
    torch.backends.cudnn.allow_tf32 = False
    results = [compare(name, sys.argv[1], sys.argv[2], int(sys.argv[3])) for name in sys.argv[4:]]
    print("; ".join(finding for _, finding in results))
    sys.exit(0 if all(passes for passes, _ in results) else 1)
