"""Holds a session to PyTorch in float64."""

import copy

import numpy as np
import torch
from torch.nn.functional import cross_entropy

import isotrain


def batches(shape, classes, count=5):
    generator = torch.Generator().manual_seed(1)
    return [
        (torch.randn(shape, generator=generator), torch.randint(classes, shape[:1], generator=generator))
        for _ in range(count)
    ]


def distance(ours, theirs):
    ours, theirs = (torch.as_tensor(each).detach().double() for each in (ours, theirs))
    return float((ours - theirs).norm() / theirs.norm().clamp_min(1e-30))


def errors(module, data, lr):
    """The relative errors of the logits, the losses of SGD with momentum, and all that it has
    changed of the weights and of the statistics."""
    images = data[0][0]
    session = isotrain.Session.from_torch(module, images[:1], batch_size=len(images), lr=lr, momentum=0.9)
    reference = copy.deepcopy(module).double()
    found = {"logits": distance(session.predict(images), reference.eval()(images.double())), "loss": 0}

    reference.train()
    optimizer = torch.optim.SGD(reference.parameters(), lr=lr, momentum=0.9)
    for images, labels in data:
        optimizer.zero_grad()
        loss = cross_entropy(reference(images.double()), labels)
        loss.backward()
        optimizer.step()
        found["loss"] = max(found["loss"], distance(session.step(images, labels).loss, loss))

    trained = copy.deepcopy(module)
    trained.load_state_dict(session.state_dict())
    for name, tensors in (("weights", torch.nn.Module.parameters), ("statistics", torch.nn.Module.buffers)):
        start, ours, theirs = (
            torch.cat([torch.zeros(1), *(each.detach().double().flatten() for each in tensors(model))])
            for model in (module, trained, reference)
        )
        found[name] = distance(ours - start, theirs - start)
    return found


def fingerprint(model, data, **flags):
    """All bits of a few steps, and of the outputs after them."""
    session = isotrain.Session(model, batch_size=len(data[0][0]), **flags)
    return [session.step(*batch) for batch in data], session.predict(data[0][0]).view(np.uint32).tolist()
