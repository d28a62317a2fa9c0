"""One small network, trained by PyTorch in each of its layouts, with faults to plant."""

import os
from collections import OrderedDict

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional as F

import isotrain

STEPS, BATCH, CUT = 6, 12, 4


def network():
    torch.manual_seed(0)
    layers = OrderedDict(
        conv=nn.Conv2d(1, 3, 3),
        flatten=nn.Flatten(),
        embed=nn.Linear(48, 19),
        act=nn.ReLU(),
        up=nn.Linear(19, 24),
        gelu=nn.GELU(),
        down=nn.Linear(24, 19),
        norm=nn.LayerNorm(19),
        head=nn.Linear(19, 9),
    )
    return nn.Sequential(layers)


def batch(step):
    generator = torch.Generator().manual_seed(step)
    images = torch.randn(BATCH, 1, 6, 6, generator=generator)
    return images, torch.randint(9, (BATCH,), generator=generator)


def on_ranks(count, work):
    def rank(index, store):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{store}", rank=index, world_size=count)
        work()
        dist.destroy_process_group()

    store = os.path.abspath(f"store{count}")
    torch.multiprocessing.start_processes(rank, (store,), count, start_method="fork")


def train(out, layout="", fault="", at=1, clip=None, optimizer_of=None, autocast=False):
    """`layout` has some of ddp, fsdp, tp and pp, each on two ranks. `fault` starts at step `at`."""
    model, parts = network(), layout.split()
    axes = tuple("dp" if part in ("ddp", "fsdp") else part for part in parts)
    mesh = init_device_mesh("cpu", (2,) * len(axes), mesh_dim_names=axes) if axes else None
    replica, replicas = (mesh["dp"].get_local_rank(), 2) if "dp" in axes else (0, 1)
    if "tp" in parts:
        parallelize_module(model, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    if "pp" in parts:
        stage = mesh["pp"].get_local_rank()
        model = model[CUT:] if stage else model[:CUT]
    if "fsdp" in parts:
        fully_shard(model, mesh=mesh["dp"])
    if "ddp" in parts:
        model = nn.parallel.DistributedDataParallel(model)
    recorded = model
    if "pp" in parts:
        recorded = PipelineStage(model, stage, 2, torch.device("cpu"), group=mesh.get_group("pp"))
        schedule = ScheduleGPipe(recorded, 2, F.cross_entropy)
    optimizer = (optimizer_of or (lambda all: torch.optim.SGD(all, 0.1, 0.9)))(model.parameters())

    with isotrain.Recorder(recorded, optimizer, out) as recorder:
        for step in range(1, STEPS + 1):
            now = fault if step >= at else ""
            images, labels = (each[replica::replicas] for each in batch(step + (now == "sampler")))
            if now == "labels":
                labels = labels.roll(1)
            if "pp" in parts:
                loss = []
                schedule.step(target=labels, losses=loss) if stage else schedule.step(images)
                inputs = ((None, labels) if replicas > 1 else labels) if stage else (images,)
            else:
                model.require_backward_grad_sync = now != "unreduced"
                with torch.autocast("cpu", enabled=autocast):
                    loss = F.cross_entropy(
                        model(images), labels, label_smoothing=0.1 * (now == "smoothed")
                    )
                loss.backward()
                inputs = images, labels
            for name, parameter in model.named_parameters():
                if now == "summed" or (now == "nudged" and name.endswith("up.weight")):
                    parameter.grad *= 2 if now == "summed" else 1.01
                if now == "frozen" and name.endswith("embed.bias"):
                    optimizer.param_groups[0]["params"] = [
                        each for each in model.parameters() if each is not parameter
                    ]
            if clip:
                squares = sum(each.grad.square().sum() for each in model.parameters())
                if "pp" in parts and now != "own norm":
                    dist.all_reduce(squares)
                nn.utils.clip_grads_with_norm_(model.parameters(), clip, squares.sqrt())
            if now == "rate":
                optimizer.param_groups[0]["lr"] = 0.11
            optimizer.step()
            model.zero_grad()
            recorder.step(loss, inputs=inputs)
    return model
