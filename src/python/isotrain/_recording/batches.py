"""A step's samples and loss, from what each rank has of them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.distributed.tensor import DTensor

from isotrain import _core
from isotrain._core import InputError
from isotrain._recording.summaries import WHOLE, Digests, Reals, scrambled, values_of


class Samples(NamedTuple):
    digests: Digests
    """One for each."""
    figures: Reals
    kind: tuple[torch.dtype, int]
    """Its type, and its number of axes."""


Inputs = dict[str, Samples]


class Loss(NamedTuple):
    mean: float
    is_wide: bool
    """More exact than a float32."""


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _leaves(name: str, given: Any) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(given, Mapping):
        for key, each in given.items():
            yield from _leaves(f"{name}[{key!r}]", each)
    elif isinstance(given, Sequence) and not isinstance(given, str | bytes):
        for index, each in enumerate(given):
            yield from _leaves(f"{name}[{index}]", each)
    elif isinstance(given, torch.Tensor):
        yield name, _whole(given)
    elif isinstance(given, np.ndarray | np.number | int | float):
        yield name, torch.tensor(given)
    elif given is not None:
        raise InputError(f"{name} is a {type(given).__name__}; give only tensors as inputs")


def own_inputs(given: Any) -> Inputs:
    inputs = {}
    for name, tensor in _leaves(
        "inputs", given if isinstance(given, Mapping | tuple | list) else [given]
    ):
        samples = len(tensor) if tensor.ndim > 0 else 1
        inputs[name] = Samples(
            *_core.summarize(values_of(tensor), WHOLE, samples), (tensor.dtype, tensor.ndim)
        )
    return inputs


def losses_in(given: Any) -> list[Any]:
    return [
        each for each in (given if isinstance(given, list | tuple) else [given]) if each is not None
    ]


def own_loss(given: Any) -> Loss | None:
    try:
        values = [
            value
            for each in losses_in(given)
            for value in (
                values_of(_whole(each)).tolist() if torch.is_tensor(each) else [float(each)]
            )
        ]
    except (TypeError, ValueError) as error:
        raise InputError(f"the loss is no number, tensor or list of them: {error}") from None
    if not values:
        return None
    with np.errstate(all="ignore"):
        return Loss(
            sum(values) / len(values),
            bool((np.array(values, np.float32) != np.array(values)).any()),
        )


def count_of(inputs: Inputs) -> int:
    return max((len(each.digests) for each in inputs.values()), default=0)


def whole_loss(losses: Sequence[Loss | None], samples: Sequence[int]) -> float:
    """The mean over the ranks that have one, by their samples."""
    known = [(loss, count) for loss, count in zip(losses, samples, strict=True) if loss is not None]
    if not known:
        return math.nan
    if len({loss.mean for loss, _ in known}) == 1:
        mean = known[0][0].mean
    else:
        weights = [count for _, count in known]
        mean = float(
            np.average([loss.mean for loss, _ in known], weights=weights if all(weights) else None)
        )
    return mean if any(loss.is_wide for loss, _ in known) else float(np.float32(mean))


def _after(first: Inputs, own: Inputs) -> Inputs:
    """A last stage that gives only its labels has left out the first stage's inputs before them."""
    name = "inputs[0]"
    if name not in first or name not in own or first[name].kind == own[name].kind:
        return own
    return {f"inputs[{len(first) + index}]": each for index, each in enumerate(own.values())}


def whole_inputs(ranks: Sequence[Inputs]) -> Inputs:
    """Ranks with the very same samples are one replica's stages or tensor-parallel ranks."""
    kinds: dict[frozenset[str], list[Inputs]] = {}
    for inputs in (_after(ranks[0], own) for own in ranks):
        kinds.setdefault(frozenset(inputs), []).append(inputs)
    distinct = {
        names: list(
            {tuple(each[name].digests.tobytes() for name in names): each for each in parts}.values()
        )
        for names, parts in kinds.items()
    }
    replicas = max(map(len, distinct.values()))
    whole: Inputs = {}
    for names in sorted(kinds, key=len, reverse=True):
        # Two last stages may have equal labels by chance.
        parts = kinds[names] if len(kinds[names]) == replicas else distinct[names]
        for name in names - whole.keys():
            digests, figures, kind = zip(*(part[name] for part in parts), strict=True)
            whole[name] = Samples(np.concatenate(digests), np.sum(figures, axis=0), kind[0])
    return dict(sorted(whole.items()))


def digest_of(inputs: Sequence[Samples]) -> np.uint64:
    """Of which samples there are, with all of their inputs, in any order."""
    joint: dict[int, Digests] = {}
    for digests, *_ in inputs:
        joint[len(digests)] = scrambled(joint.get(len(digests), np.uint64(0)) + digests)
    return np.concatenate([np.zeros(0, np.uint64), *joint.values()]).sum()
