"""One rank's part in recording a run."""

from __future__ import annotations

import os
import resource
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from isotrain._core import InputError, RunError
from isotrain._recording import batches, settings
from isotrain._recording.history import History, RankStep, Summaries
from isotrain._recording.shards import Shard, modules_of, shards_of
from isotrain._recording.summaries import Row
from isotrain._recording.whole_tensors import WholeTensors

T = TypeVar("T")


class Ranks:
    """By default they get a group of their own, which the training's collectives never meet."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self._owns_group = group is None and dist.is_initialized()
        self._group: Any = group
        if self._owns_group:
            self._group = dist.new_group(backend="gloo")
        self.count = 1 if self._group is None else dist.get_world_size(self._group)
        self.is_first = self._group is None or dist.get_rank(self._group) == 0

    def gather(self, own: T) -> list[T]:
        """Only the first rank gets anything."""
        gathered = [own] * self.count if self.is_first else []
        if self.count > 1:
            dist.gather_object(own, gathered or None, group=self._group, group_dst=0)
        return gathered

    def together(self, work: Callable[[], T]) -> list[T]:
        """Gives all ranks the results of all, or the first error."""
        own: Any
        try:
            own = work()
        except (InputError, RunError) as error:
            own = error
        results = [own] * self.count
        if self.count > 1:
            dist.all_gather_object(results, own, group=self._group)
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def part(self) -> None:
        if self._owns_group:
            dist.destroy_process_group(self._group)


def _new_log(out: Any, overwrite: bool) -> Path:
    file = Path(os.fsdecode(out)).absolute() / "log.h5"
    if file.with_name("checkpoint.h5").exists():
        raise InputError(f"{file.parent} has a run of isotrain's own; choose another folder")
    if file.exists() and not overwrite:
        raise InputError(f"{file} exists; choose another folder, or pass overwrite=True")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {file.parent}: {error.strerror}") from None
    return file


class RecordedRun:
    def __init__(
        self,
        model: Any,
        optimizer: Any,
        out: Any,
        overwrite: bool,
        group: dist.ProcessGroup | None,
        precision: str | None,
    ) -> None:
        self._optimizers = list(optimizer) if isinstance(optimizer, Sequence) else [optimizer]
        if not all(isinstance(each, torch.optim.Optimizer) for each in self._optimizers):
            raise InputError("give the optimizer after the model, or a list of optimizers")
        if precision not in (None, *settings.PRECISIONS):
            raise InputError(
                f"precision is {precision!r}; use one of {', '.join(settings.PRECISIONS)}"
            )
        self._precision = precision
        self._ranks = Ranks(group)
        self._shards: list[Shard] = []
        self._history: History | None = None
        self._start(modules_of(model), out, overwrite)
        self._gradients = Row.zeros(len(self._shards))
        self._rates: list[float] = []
        self._hooks = [
            hook
            for each in self._optimizers
            for hook in (
                each.register_step_pre_hook(self._before_update),
                each.register_step_post_hook(self._after_update),
            )
        ]

    def _start(
        self, modules: Sequence[tuple[str, torch.nn.Module]], out: Any, overwrite: bool
    ) -> None:
        def own_shares() -> tuple[list[Any], set[str]]:
            self._shards = [
                shard for prefix, module in modules for shard in shards_of(module, prefix)
            ]
            return [shard.share for shard in self._shards], settings.parallelisms_of(
                [module for _, module in modules]
            )

        with torch.no_grad():
            shares, kinds = zip(*self._ranks.together(own_shares), strict=True)
        if not any(share.is_parameter for rank in shares for share in rank):
            raise InputError("the model has no parameters, so there is nothing to record")
        tensors = WholeTensors([share for rank in shares for share in rank])
        used = set().union(*kinds)
        if len({frozenset(share.name for share in rank) for rank in shares}) > 1:
            used.add("pipeline")
        layout = "+".join(sorted(used)) or "plain"
        if self._ranks.count > 1:
            layout += f" on {self._ranks.count} ranks"
        weights = self._ranks.gather(self._weights())

        def open_log() -> None:
            if self._ranks.is_first:
                environment = settings.environment_of(self._parameters(), self._optimizers)
                self._history = History(
                    _new_log(out, overwrite), tensors, weights, layout, environment
                )

        self._ranks.together(open_log)

    def _parameters(self) -> list[torch.Tensor]:
        return [shard.parameter for shard in self._shards if shard.parameter is not None]

    @torch.no_grad()
    def _weights(self) -> Summaries:
        row = Row.zeros(len(self._shards))
        for index, shard in enumerate(self._shards):
            row.digest[index], row.figures[index] = shard.value()
        return row.digest, row.figures

    @torch.compiler.disable
    @torch.no_grad()
    def _take_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        """As the optimizer gets them: after any clipping, and before a scheduler moves the rate."""
        self._rates += [float(group.get("lr") or 0) for group in optimizer.param_groups]
        of_others = {
            id(parameter)
            for other in self._optimizers
            if other is not optimizer
            for group in other.param_groups
            for parameter in group["params"]
        }
        for index, shard in enumerate(self._shards):
            if id(shard.parameter) not in of_others:
                self._gradients.digest[index], self._gradients.figures[index] = shard.gradient()

    # A closure computes the gradients within the optimizer's step.
    def _before_update(self, optimizer: Any, arguments: Any, named: Any) -> None:
        if not any(map(callable, (*arguments[1:], *named.values()))):
            self._take_gradients(optimizer)

    def _after_update(self, optimizer: Any, arguments: Any, named: Any) -> None:
        if any(map(callable, (*arguments[1:], *named.values()))):
            self._take_gradients(optimizer)

    @torch.no_grad()
    def step(self, loss: Any, inputs: Any) -> None:
        if self._precision is None:
            self._precision = settings.precision_of(self._parameters(), batches.losses_in(loss))
        own = RankStep(
            batches.own_loss(loss),
            batches.own_inputs(inputs),
            max(self._rates, default=0.0),
            bool(self._rates),
            (self._gradients.digest, self._gradients.figures),
            self._weights(),
            self._precision,
            1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
        self._gradients, self._rates = Row.zeros(len(self._shards)), []
        ranks = self._ranks.gather(own)
        if self._history is not None:
            with np.errstate(all="ignore"):
                self._history.add(ranks)

    def end(self, finished: bool) -> None:
        """After an error the other ranks may be gone, so nothing waits for them."""
        for hook in self._hooks:
            hook.remove()
        if not finished:
            if self._history is not None:
                self._history.write_or_warn()
        elif dist.is_initialized():
            self._ranks.together(self._finish_log)
            self._ranks.part()
        else:
            self._finish_log()

    def _finish_log(self) -> None:
        if self._history is not None:
            self._history.write(finished=True)
