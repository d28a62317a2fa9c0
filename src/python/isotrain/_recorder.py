"""isotrain's log, from a training loop of PyTorch's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal

from isotrain._core import InputError
from isotrain._flags import Path

if TYPE_CHECKING:
    import torch

    from isotrain._recording.run import RecordedRun


class Recorder:
    """Writes `out`/log.h5, for iso-check and iso-report. It changes no bit of the run.

    Make it on every rank of `group` (all, by default), once the model has been wrapped or sharded.
    `model` may also be a pipeline's stage, a list of a rank's stages or modules, or a dict of them
    by their names in the whole model. `precision` says how coarsely the run rounds, where the loss
    does not show that.
    """

    def __init__(
        self,
        model: torch.nn.Module | Sequence[Any] | Mapping[str, Any] | Any,
        optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
        out: Path,
        *,
        overwrite: bool = False,
        group: torch.distributed.ProcessGroup | None = None,
        precision: Literal["fp64", "fp32", "tf32", "fp16", "bf16"] | None = None,
    ) -> None:
        from isotrain._recording.run import RecordedRun  # it needs PyTorch

        self._run: RecordedRun | None = RecordedRun(
            model, optimizer, out, overwrite, group, precision
        )

    def step(self, loss: Any, inputs: Any = None) -> None:
        """Call it on every rank, after the optimizer's step.

        `loss` is the mean over this rank's samples, a list of its microbatches' means, or None on a
        stage that has none. `inputs` is a tensor, or a tuple or dict of them, with this rank's
        samples first. None may stand for any that this rank does not have.
        """
        if self._run is None:
            raise InputError("this Recorder is closed; call step() within its with block")
        self._run.step(loss, inputs)

    def close(self) -> None:
        """Marks the log as finished, as the end of a with block does."""
        self._end(finished=True)

    def _end(self, finished: bool) -> None:
        run, self._run = self._run, None
        if run is not None:
            run.end(finished)

    def __enter__(self) -> Recorder:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._end(finished=error is None or (isinstance(error, SystemExit) and not error.code))
