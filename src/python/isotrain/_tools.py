"""iso-sim, iso-train and iso-check as functions."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from numpy.typing import NDArray

from isotrain import _core
from isotrain._flags import Path, command_line, warn_of


@dataclass(frozen=True, eq=False)
class Tensors:
    """What a Recorder has kept of some tensors: a row for each step, with an entry for each name.
    The weights have a first row more, of those that the run started from."""

    names: list[str]
    elements: NDArray[Any]
    digest: NDArray[Any]
    norm: NDArray[Any]
    spread: NDArray[Any]
    """How far a tensor's replicas are from the first, at most."""
    sketch: NDArray[Any]
    """Two sketches, along the last axis, are about as far apart as their tensors."""


@dataclass(frozen=True, eq=False)
class Log:
    """A run's log.h5. `train` has an entry for each step, `eval` for each evaluation, and
    `memory` for each rank."""

    train: dict[str, NDArray[Any]]
    eval: dict[str, NDArray[Any]]
    memory: dict[str, NDArray[Any]]
    job: dict[str, Any]
    layout: dict[str, Any]
    environment: dict[str, Any]
    class_names: list[str]
    planned_steps: int
    finished: bool
    tensors: dict[str, Tensors] = field(default_factory=dict)
    """Of a recorded run: its "inputs", "gradients" and "weights"."""

    def __repr__(self) -> str:
        steps = len(self.train["loss"])
        subject = self.job.get("model", self.job.get("framework"))
        return f"<Log of {subject}: {steps} of {self.planned_steps} steps>"


@dataclass(frozen=True)
class Verdict:
    """It is true if the runs agree, and prints as iso-check's table."""

    identical: bool
    agree: bool
    """Identical, or within `rtol`."""
    details: dict[str, Any] = field(repr=False)
    """The keys of iso-check --json."""
    text: str = field(repr=False)

    def __bool__(self) -> bool:
        return self.agree

    def __str__(self) -> str:
        return self.text


def _tensors_of(names: list[str], arrays: dict[str, NDArray[Any]]) -> Tensors:
    rows = [arrays[name].reshape(-1, len(names)) for name in ("digest", "norm", "spread")]
    sketch = arrays["sketch"].reshape(-1, len(names), _core.sketch_size)
    return Tensors(names, arrays["elements"], rows[0], rows[1], rows[2], sketch)


def _log_of(parts: _core._Log) -> Log:
    steps, evaluations, memory, texts, class_names, planned_steps, finished, tables = parts
    job, layout, environment = map(json.loads, texts)
    tensors = {group: _tensors_of(*table) for group, table in tables.items()}
    return Log(
        steps,
        evaluations,
        memory,
        job,
        layout,
        environment,
        class_names,
        planned_steps,
        finished,
        tensors,
    )


@overload
def simulate(*, sweep: None = None, **flags: Any) -> dict[str, Any]: ...
@overload
def simulate(*, sweep: Mapping[str, Any] | Sequence[str], **flags: Any) -> list[dict[str, Any]]: ...
def simulate(**flags: Any) -> Any:
    """Predicts a run on a cluster, and returns the keys of iso-sim --json.

    `search=True` finds the best layout. `sweep={"nodes": [1, 2, 4]}` gives a list of predictions,
    and `set={"cost.per_device_hour": 2}` changes the cluster.
    """
    sys.stdout.flush()
    _, answer, warnings = _core.simulate(command_line(flags, {"set", "sweep"}))
    warn_of(warnings)
    return json.loads(answer or "{}")


def train(**flags: Any) -> Log:
    """Trains as iso-train does, and returns the log.

    Under mpirun or srun each process is a rank. Elsewhere the ranks that the layout needs are
    started: `ranks` of them, with `launcher`, or in this process under `virtual=True`. At Ctrl-C a
    run with `out` saves a checkpoint, and `resume=True` goes on from it.
    """
    sys.stdout.flush()
    return _log_of(_core.train(command_line(flags, {"set"})))


def check(*runs: Path, **flags: Any) -> Verdict:
    """Compares the logs or the tensors of `runs` bit for bit, or runs a job on one rank and in each
    `layout`."""
    # A name that starts with a dash is no flag.
    paths = [os.fsencode(run) for run in runs]
    operands = [b"./" + path if path.startswith(b"-") else path for path in paths]
    (text, answer, warnings), identical, agree = _core.check(
        operands + command_line(flags, {"layout", "strategy"})
    )
    warn_of(warnings)
    return Verdict(identical, agree, json.loads(answer or "{}"), text)


def read_log(run: Path) -> Log:
    """Reads a log.h5, or the one in a run's folder. The run may still be going."""
    return _log_of(_core.read_log(os.fsencode(run)))
