"""The summaries of a model's tensors, from those of all ranks' shards."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from isotrain._core import InputError
from isotrain._recording.shards import Share
from isotrain._recording.summaries import Digests, Reals, Row, scrambled


class WholeTensors:
    """`shares` are those of rank 0, then those of rank 1, and so on."""

    def __init__(self, shares: Sequence[Share]) -> None:
        tensors: dict[str, Share] = {}
        firsts: dict[tuple[str, bytes], int] = {}
        for index, share in enumerate(shares):
            if tensors.setdefault(share.name, share).shape != share.shape:
                raise InputError(
                    f"{share.name} has the shapes {tensors[share.name].shape} and {share.shape}; "
                    "give each stage's modules under their names in the whole model, as a dict"
                )
            firsts.setdefault((share.name, share.region), index)
        places = {name: place for place, name in enumerate(tensors)}
        self.names = list(tensors)
        self.elements = np.array([math.prod(each.shape) for each in tensors.values()], np.int64)
        self.is_parameter = np.array([each.is_parameter for each in tensors.values()])
        self._tensor = np.array([places[share.name] for share in shares])
        self._first = np.array([firsts[share.name, share.region] for share in shares])
        self._counts = self._first == np.arange(len(shares))

        held = np.array([share.elements for share in shares]) * self._counts
        for name, has, needs in zip(
            self.names, np.bincount(self._tensor, held), self.elements, strict=True
        ):
            if has != needs:
                raise InputError(
                    f"the ranks hold {has:.0f} of the {needs} elements of {name}; "
                    "make the Recorder on all ranks that share it"
                )

    def join(self, digests: Digests, figures: Reals) -> Row:
        """The first replica stands for all, but a parameter's others leave a mark if they differ.
        Those of a buffer may, as DDP's do."""
        row = Row.zeros(len(self.names))
        np.add.at(row.digest, self._tensor[self._counts], digests[self._counts])
        strays = (digests != digests[self._first]) & self.is_parameter[self._tensor]
        np.add.at(row.digest, self._tensor[strays], scrambled(digests[strays]))
        with np.errstate(all="ignore"):
            np.add.at(row.figures, self._tensor[self._counts], figures[self._counts])
            apart = figures[strays, 1:] - figures[self._first[strays], 1:]
            np.maximum.at(row.spread, self._tensor[strays], np.linalg.norm(apart, axis=1))
        return row
