"""The log of a recorded run, as its first rank keeps it."""

from __future__ import annotations

import json
import math
import os
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isotrain import _core
from isotrain._recording import batches
from isotrain._recording.settings import coarsest
from isotrain._recording.summaries import Digests, Reals, Row, scrambled
from isotrain._recording.whole_tensors import WholeTensors

Summaries = tuple[Digests, Reals]

COLUMNS = {
    **dict.fromkeys(["loss", "lr", "loss_scale", "grad_norm", "step_seconds"], np.float64),
    **dict.fromkeys(["correct", "samples", "skipped"], np.int64),
    **dict.fromkeys(["input_digest", "grad_digest", "digest"], np.uint64),
}
WAIT_FOR_WRITE = 100
"""Times what the last one took."""
GROWTH_FOR_WRITE = 1.25


class RankStep(NamedTuple):
    loss: batches.Loss | None
    inputs: batches.Inputs
    rate: float
    has_stepped: bool
    gradients: Summaries
    weights: Summaries
    precision: str
    peak_bytes: int


def _table(
    names: Sequence[str], elements: NDArray[Any], rows: Sequence[Row]
) -> tuple[list[str], dict[str, NDArray[Any]]]:
    parts = Row(*map(np.concatenate, zip(Row.zeros(0), *rows, strict=True)))
    return list(names), {
        "elements": elements,
        "digest": parts.digest,
        "norm": np.sqrt(parts.figures[:, 0]),
        "spread": parts.spread,
        "sketch": np.ascontiguousarray(parts.figures[:, 1:]),
    }


class History:
    def __init__(
        self,
        file: Path,
        tensors: WholeTensors,
        start: Sequence[Summaries],
        layout: str,
        environment: dict[str, Any],
    ) -> None:
        self._file, self._tensors = file, tensors
        self._layout, self._environment = layout, environment
        self._train: dict[str, list[Any]] = {name: [] for name in COLUMNS}
        self._inputs: list[dict[str, tuple[np.uint64, Reals]]] = []
        self._gradients: list[Row] = []
        self._weights = [self._join(start)]
        self._peaks = [0] * len(start)
        # Stages may list the tensors in another order, so a digest of all goes by their names.
        self._salts = scrambled(np.argsort(np.argsort(tensors.names)).astype(np.uint64))
        self.write(finished=False)
        self._step_began = time.monotonic()

    def _join(self, ranks: Sequence[Summaries]) -> Row:
        digests, figures = zip(*ranks, strict=True)
        return self._tensors.join(np.concatenate(digests), np.concatenate(figures))

    def add(self, ranks: Sequence[RankStep]) -> None:
        inputs = batches.whole_inputs([rank.inputs for rank in ranks])
        gradients = self._join([rank.gradients for rank in ranks])
        weights = self._join([rank.weights for rank in ranks])
        # A tied weight is there under each of its names.
        _, distinct = np.unique(gradients.digest, return_index=True)
        entries = {
            "loss": batches.whole_loss(
                [rank.loss for rank in ranks], [batches.count_of(rank.inputs) for rank in ranks]
            ),
            "lr": max(rank.rate for rank in ranks),
            "loss_scale": 1,
            "grad_norm": math.sqrt(gradients.figures[distinct, 0].sum()),
            "step_seconds": time.monotonic() - self._step_began,
            "correct": 0,
            "samples": batches.count_of(inputs),
            "skipped": not any(rank.has_stepped for rank in ranks),
            "input_digest": batches.digest_of(list(inputs.values())),
            "grad_digest": scrambled(gradients.digest + self._salts).sum(),
            "digest": scrambled(weights.digest + self._salts).sum(),
        }
        self._inputs.append(
            {name: (batches.digest_of([each]), each.figures) for name, each in inputs.items()}
        )
        self._gradients.append(Row(*(part[self._tensors.is_parameter] for part in gradients)))
        for name, value in entries.items():
            self._train[name].append(value)
        self._weights.append(weights)  # last, since it says how many steps are whole
        self._peaks = [rank.peak_bytes for rank in ranks]
        self._environment["precision"] = coarsest(rank.precision for rank in ranks)
        self._step_began = time.monotonic()
        if (
            self._step_began > self._next_write
            or len(self._weights) > GROWTH_FOR_WRITE * self._written
        ):
            self.write_or_warn()

    def write_or_warn(self) -> None:
        """A full disk must not end the training."""
        try:
            self.write(finished=False)
        except (_core.InputError, _core.RunError) as error:
            warnings.warn(f"the log falls behind: {error}", stacklevel=2)

    def _input_table(self, steps: int) -> tuple[list[str], dict[str, NDArray[Any]]]:
        names = sorted({name for step in self._inputs for name in step})
        rows = [Row.zeros(len(names)) for _ in range(steps)]
        for row, step in zip(rows, self._inputs, strict=False):
            for name, summary in step.items():
                row.digest[names.index(name)], row.figures[names.index(name)] = summary
        return _table(names, np.zeros(len(names), np.int64), rows)

    def write(self, finished: bool) -> None:
        began = time.monotonic()
        self._written = len(self._weights)
        steps, tensors = self._written - 1, self._tensors
        parameters = [
            name for name, is_one in zip(tensors.names, tensors.is_parameter, strict=True) if is_one
        ]
        described = {"framework": "pytorch"}, {"layout": self._layout}, self._environment
        peaks = np.array(self._peaks, np.int64)
        try:
            _core.write_log(
                os.fsencode(self._file),
                {name: np.array(self._train[name][:steps], kind) for name, kind in COLUMNS.items()},
                {"planned_bytes": np.zeros_like(peaks), "measured_peak_bytes": peaks},
                [json.dumps(each) for each in described],
                finished,
                {
                    "inputs": self._input_table(steps),
                    "gradients": _table(
                        parameters, tensors.elements[tensors.is_parameter], self._gradients[:steps]
                    ),
                    "weights": _table(tensors.names, tensors.elements, self._weights),
                },
            )
        finally:
            now = time.monotonic()
            self._next_write = now + WAIT_FOR_WRITE * (now - began)
