"""Times a Recorder beside the steps of ResNet-50 that it records, on one thread."""

import statistics
import tempfile
import time
from collections.abc import Callable

import torch
import torchvision

import isotrain


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def share_at(batch: int, memory_format: torch.memory_format) -> str:
    model = torchvision.models.resnet50().to(memory_format=memory_format)
    images = torch.randn(batch, 3, 224, 224).to(memory_format=memory_format)
    labels = torch.randint(1000, (batch,))

    def step(optimizer: torch.optim.Optimizer, recorder: isotrain.Recorder | None) -> None:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        seconds = seconds_of(optimizer.step)
        if recorder is None:
            updates.append(seconds)
        else:
            added.append(seconds + seconds_of(recorder.step, loss, (images, labels)))

    updates: list[float] = []
    added: list[float] = []
    plain, recorded = (torch.optim.SGD(model.parameters(), 1e-3, 0.9) for _ in range(2))
    with tempfile.TemporaryDirectory() as out, isotrain.Recorder(model, recorded, out) as recorder:
        steps = [
            (seconds_of(step, plain, None), seconds_of(step, recorded, recorder)) for _ in range(6)
        ]
    whole = statistics.median(each for each, _ in steps)
    cost = statistics.median(added) - statistics.median(updates)
    return f"{1e3 * cost:.0f} ms on a step of {1e3 * whole:.0f} ms, {cost / whole:.1%}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    for batch in 8, 32:
        for memory_format in torch.contiguous_format, torch.channels_last:
            print(f"batch {batch}, {memory_format}: {share_at(batch, memory_format)}")
