"""Digests, norms and sketches, which add up over shards and over samples."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from isotrain import _core

Digests = NDArray[np.uint64]
Reals = NDArray[np.float64]

WHOLE = np.zeros(1, np.int64)
"""The starts of a tensor that is one run."""
FIGURES = 1 + _core.sketch_size
"""The sum of the squares, and then the sketch."""


class Row(NamedTuple):
    """One step's entry for each tensor of a table."""

    digest: Digests
    figures: Reals
    spread: Reals

    @staticmethod
    def zeros(count: int) -> Row:
        return Row(np.zeros(count, np.uint64), np.zeros((count, FIGURES)), np.zeros(count))


def values_of(tensor: torch.Tensor) -> NDArray[Any]:
    """In row-major order on the host, in a type that holds each value exactly."""
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    is_wide = tensor.dtype in (torch.float64, torch.int64, torch.int32)
    wide = tensor.cpu().to(torch.float64 if is_wide else torch.float32)
    return wide.contiguous().numpy().reshape(-1)


def scrambled(digests: Digests) -> Digests:
    """SplitMix64's step. A sum of its results tells which digests went into it."""
    x = digests + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return x ^ (x >> np.uint64(31))
