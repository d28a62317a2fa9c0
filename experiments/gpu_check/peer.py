"""Prints the images per second at which PyTorch trains a timm model in bf16.

    python3 peer.py MODEL eager|compiled cuda|cpu BATCH STEPS

It gets channels-last tensors, cudnn.benchmark, a fused optimizer and a batch that is already on the
device.
"""

import sys
import time

import timm
import torch

WARM_UP_STEPS = 4


def image_size(name: str) -> int:
    return int(name.rsplit("_", 1)[1]) if name.startswith("vit") else 224


def timm_model(name: str) -> torch.nn.Module:
    """The counterpart of one of isotrain's models, with random weights."""
    size = image_size(name)
    settings = {"img_size": size} if name.startswith("vit") else {}
    return timm.create_model(name.replace(f"_{size}", "_224"), num_classes=1000, **settings)


def images_per_second(name: str, mode: str, device: str, batch: int, steps: int) -> float:
    torch.backends.cudnn.benchmark = True
    size = image_size(name)
    model = timm_model(name)
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, fused=True)
    forward = torch.compile(model) if mode == "compiled" else model
    images = torch.randn(batch, 3, size, size, device=device).to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,), device=device)

    def train(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(forward(images), labels)
            loss.backward()
            optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    train(WARM_UP_STEPS)
    return batch * steps / train(steps)


if __name__ == "__main__":
    print(
        images_per_second(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]), int(sys.argv[5]))
    )
