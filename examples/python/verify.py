"""What the examples check before they train."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

import isotrain

LAYOUT = "dp=2,tp=2,pp=2,zero=3"


def verify(
    module: torch.nn.Module,
    loss: Callable[[Any, Any], torch.Tensor],
    batches: Sequence[tuple[tuple[torch.Tensor, ...], Any]],
    lr: float,
) -> None:
    """Takes a step of AdamW on each batch: in PyTorch in float64, on one rank, and on eight."""
    inputs, target = batches[0]
    job = {
        "batch_size": len(inputs[0]),
        "grain": len(inputs[0]) // 2,
        "opt": "adamw",
        "weight_decay": 0,
    }
    runs = []
    for layout in ("dp=1", LAYOUT):
        session = isotrain.Session.from_torch(
            module, inputs, loss=loss, example_target=target, layout=layout, **job
        )
        runs.append([session.step(*batch, lr=lr) for batch in batches])
        del session

    model = copy.deepcopy(module).double()
    optimizer = torch.optim.AdamW(model.parameters(), lr, weight_decay=0)
    wide = tree_map(lambda x: x.double() if x is not None and x.is_floating_point() else x, batches)
    for (inputs, target), ours in zip(wide, runs[0], strict=True):
        optimizer.zero_grad()
        theirs = loss(model(*inputs), target).mean()
        theirs.backward()
        optimizer.step()
        print(f"loss {ours.loss:.6f}, and in PyTorch {theirs.item():.6f}")
        if abs(ours.loss / theirs.item() - 1) > 1e-4:
            raise SystemExit("the losses differ from PyTorch's")
    if runs[0] != runs[1]:
        raise SystemExit(f"{LAYOUT} differs from one rank")
    print(f"{LAYOUT} is identical to one rank")
