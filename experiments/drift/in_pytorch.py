"""Trains a model in PyTorch's layouts, on two ranks.   torchrun ... in_pytorch.py MODEL FOLDER"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from job import STEPS, GhostBatchNorm, batch_of, loader, model_of, rate_of
from safetensors.torch import save_file
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional as F

import isotrain

FIRST_OF_SECOND_STAGE = 3


def laid_out(model: nn.Sequential, layout: str) -> nn.Module:
    if layout == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    if layout == "fsdp":
        return fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    if layout == "tp":
        # DTensor has no style for convolutions, so of a ResNet it splits only the head.
        plan = {"head": ColwiseParallel(output_layouts=Replicate())}
        if hasattr(model.block0, "fc1"):
            plan |= {f"block*.{name}": ColwiseParallel() for name in ("q", "k", "v", "fc1")}
            plan |= {f"block*.{name}": RowwiseParallel() for name in ("proj", "fc2")}
        return parallelize_module(model, init_device_mesh("cpu", (2,)), plan)
    if layout == "pp":
        return model[FIRST_OF_SECOND_STAGE:] if dist.get_rank() else model[:FIRST_OF_SECOND_STAGE]
    return model


def save_weights(model: nn.Module, folder: Path, group: dist.ProcessGroup) -> None:
    own = {
        name.removeprefix("module."): (
            each.full_tensor() if isinstance(each, DTensor) else each
        ).detach()
        for name, each in model.named_parameters()
    }
    parts = [own] * group.size()
    dist.all_gather_object(parts, own, group)
    if group.rank() == 0:
        save_file(
            {name: each for part in parts for name, each in part.items()},
            folder / "model.safetensors",
        )


def train(name: str, layout: str, folder: Path, group: dist.ProcessGroup) -> None:
    model, data, rank = laid_out(model_of(name, GhostBatchNorm), layout), loader(), group.rank()
    if name == "resnet":
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, weight_decay=5e-4)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    if layout == "pp":
        schedule = Schedule1F1B(
            PipelineStage(model, rank, 2, torch.device("cpu")), 2, F.cross_entropy
        )

    with isotrain.Recorder(model, optimizer, folder, overwrite=True, group=group) as recorder:
        for step in range(STEPS):
            images, labels = batch_of(data, step)
            if layout in ("ddp", "fsdp"):
                images, labels = images.chunk(2)[rank], labels.chunk(2)[rank]
            optimizer.zero_grad()
            losses: list[torch.Tensor] = []
            if layout == "pp":
                schedule.step(target=labels, losses=losses) if rank else schedule.step(images)
            else:
                parts = 2 if layout == "halves" else 1
                for x, y in zip(images.chunk(parts), labels.chunk(parts), strict=True):
                    losses.append(F.cross_entropy(model(x), y))
                    (losses[-1] / parts).backward()
            optimizer.param_groups[0]["lr"] = rate_of(name, step)
            optimizer.step()
            recorder.step(losses, inputs=(images, labels))
    save_weights(model, folder, group)


def main(name: str, out: str) -> None:
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    dist.init_process_group("gloo")
    alone, _ = dist.new_subgroups(1)
    for layout in [["one"], ["again", "halves"]][dist.get_rank()]:
        train(name, layout, Path(out, f"pytorch-{layout}"), alone)
    for layout in "ddp", "fsdp", "tp", "pp":
        train(name, layout, Path(out, f"pytorch-{layout}"), dist.group.WORLD)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
