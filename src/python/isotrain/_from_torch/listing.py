"""Lists layers as a model file does."""

from collections.abc import Iterable
from typing import Any

from isotrain._from_torch.views import Layer

WEIGHT_KEYS = ("weight", "bias", "running_mean", "running_var")


def original(layer: Layer) -> Layer:
    return original(layer.inputs[0]) if layer.op == "copy" else layer


def ancestors(outputs: Iterable[Layer]) -> list[Layer]:
    """All that these depend on and themselves, in the order in which they were found, but each
    after its inputs."""
    needed = set(outputs)
    waiting = list(needed)
    while waiting:
        fresh = set(waiting.pop().inputs) - needed
        needed |= fresh
        waiting += fresh
    ordered: dict[Layer, None] = {}
    waiting = sorted(needed, key=lambda layer: -layer.number)
    while waiting:
        if missing := [each for each in waiting[-1].inputs if each not in ordered]:
            waiting += reversed(missing)
        else:
            ordered[waiting.pop()] = None
    return list(ordered)


def entries(layers: list[Layer]) -> list[dict[str, Any]]:
    """The model's first input has the number 0, and no entry."""
    names = {layer: "input" for layer in layers if layer.number == 0}
    uses = {"input": 1}
    listed = []
    before = "input"
    for layer in layers:
        if layer.number == 0 or layer.op == "copy":
            continue
        uses[layer.name] = uses.get(layer.name, 0) + 1
        names[layer] = layer.name + (f"/{uses[layer.name]}" if uses[layer.name] > 1 else "")
        entry = {"name": names[layer], "op": layer.op, **layer.settings}
        if (inputs := [names[original(each)] for each in layer.inputs]) not in ([before], []):
            entry["inputs"] = inputs
        listed.append(entry)
        before = names[layer]
    return listed


def weights_of(layers: Iterable[Layer]) -> dict[str, str]:
    """Their names, each with the key that it stands under."""
    return {
        each.settings[key]: key for each in layers for key in WEIGHT_KEYS if key in each.settings
    }
