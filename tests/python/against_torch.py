"""Holds a session to PyTorch in float64."""

import copy

import numpy as np
import torch
from torch.nn.functional import cross_entropy

import isotrain


def batches(shape, classes, count=5):
    generator = torch.Generator().manual_seed(1)
    return [
        (
            torch.randn(shape, generator=generator),
            torch.randint(classes, shape[:1], generator=generator),
        )
        for _ in range(count)
    ]


def distance(ours, theirs):
    ours, theirs = (torch.as_tensor(each).detach().double() for each in (ours, theirs))
    return float((ours - theirs).norm() / theirs.norm().clamp_min(1e-30))


def trained_by_torch(module, data, lr, dtype):
    """A copy after SGD with momentum, and its losses."""
    model = copy.deepcopy(module).to(dtype).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9)
    losses = []
    for images, labels in data:
        optimizer.zero_grad()
        losses.append(cross_entropy(model(images.to(dtype)), labels))
        losses[-1].backward()
        optimizer.step()
    return model, losses


def change_distance(start, ours, theirs, tensors=torch.nn.Module.parameters):
    start, ours, theirs = (
        torch.cat(
            [
                torch.zeros(1),
                *(
                    each.detach().double().flatten()
                    for each in tensors(model)
                    if each.is_floating_point()
                ),
            ]
        )
        for model in (start, ours, theirs)
    )
    return distance(ours - start, theirs - start)


def errors(module, data, lr):
    """The relative errors of the logits, of the losses, and of what training has changed."""
    images = data[0][0]
    session = isotrain.Session.from_torch(
        module, images[:1], batch_size=len(images), lr=lr, momentum=0.9
    )
    trained = copy.deepcopy(module).double().eval()
    logits = distance(session.predict(images), trained(images.double()))
    reference, losses = trained_by_torch(module, data, lr, torch.float64)
    loss = max(
        distance(session.step(*batch).loss, each) for batch, each in zip(data, losses, strict=True)
    )
    trained.load_state_dict(session.state_dict())
    for ours, theirs in zip(trained.buffers(), reference.buffers(), strict=True):
        assert ours.is_floating_point() or torch.equal(ours, theirs)
    return {
        "logits": logits,
        "loss": loss,
        "weights": change_distance(module, trained, reference),
        "statistics": change_distance(module, trained, reference, torch.nn.Module.buffers),
    }


def own_errors(module, data, lr):
    """That of the weights, for PyTorch's own fp32."""
    return change_distance(
        module,
        *(trained_by_torch(module, data, lr, each)[0] for each in (torch.float32, torch.float64)),
    )


def fingerprint(model, data, **flags):
    """All bits of a few steps, and of the outputs after them."""
    session = isotrain.Session(model, batch_size=len(data[0][0]), **flags)
    return [session.step(*batch) for batch in data], session.predict(data[0][0]).view(
        np.uint32
    ).tolist()


def with_live_weights(module):
    """Weights that start at or near zero would hide the gradients of all before them."""
    with torch.no_grad():
        for each in module.parameters():
            if each.abs().max() < 1e-3:
                each.normal_(std=0.05)
    return module


def step_by_torch(module, images, labels, dtype):
    model = copy.deepcopy(module).to(dtype)

    def logits():
        output = model(images.to(dtype))
        return getattr(output, "logits", output)

    with torch.no_grad():
        model.eval()
        evaluated = logits()
    model.train()
    cross_entropy(logits(), labels).backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return evaluated, gradients, dict(model.named_buffers())


def worst_distance(ours, theirs):
    """Among tensors, where one that is far smaller than the largest is mostly rounding."""
    floor = 1e-3 * max((float(each.double().norm()) for each in theirs.values()), default=0)
    return max(
        (
            float(
                (torch.as_tensor(ours[name]) - each).norm() / max(float(each.norm()), floor, 1e-30)
            )
            for name, each in theirs.items()
        ),
        default=0,
    )


def one_step_errors(module, session, images, labels):
    """The session's distances from PyTorch in float64, and those of PyTorch in fp32."""
    logits, gradients, buffers = step_by_torch(module, images, labels, torch.float64)
    predicted = session.predict(images)
    session.step(images, labels)
    state = session.state_dict()
    start = dict(module.named_buffers())
    moved = {
        name: each
        for name, each in buffers.items()
        if each.is_floating_point()
        and name in start
        and not name.lower().startswith("aux")  # a head that the loss does not read
        and not torch.equal(each, start[name].double())
    }
    ours = predicted, {name: session.gradient(name) for name in gradients}, state
    return [
        {
            "logits": distance(found[0], logits),
            "gradients": worst_distance(found[1], gradients),
            "buffers": worst_distance(found[2], moved),
        }
        for found in (ours, step_by_torch(module, images, labels, torch.float32))
    ]
