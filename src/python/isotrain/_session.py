"""Training a model of one's own, step by step."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from isotrain import _core
from isotrain._arrays import Floats, as_array
from isotrain._core import InputError
from isotrain._flags import Path, command_line, in_pythons_words
from isotrain._samples import as_floats, packed, parts_of, unpacked

if TYPE_CHECKING:
    import torch

    from isotrain._from_torch.export import Exported

LossName: TypeAlias = Literal[
    "cross_entropy", "soft_cross_entropy", "binary_cross_entropy", "squared_error", "sum"
]
LossFunction: TypeAlias = Callable[[Any, Any], Any]
"""Of the module's output and the target. It gives one loss for each sample."""


class StepReport(NamedTuple):
    loss: float
    """Before the update."""
    correct: int
    gradient_norm: float
    """Before clipping."""
    loss_scale: float
    skipped: bool
    """A gradient overflowed in fp16, and nothing was changed."""
    digest: int
    """Of all weights and statistics after the step."""


def _export(
    module: torch.nn.Module, example_input: Any, loss: Any, example_target: Any
) -> Exported:
    from isotrain._from_torch.export import Exported  # only now, since it needs PyTorch

    return Exported(module, example_input, loss if callable(loss) else None, example_target)


def export_model(
    module: torch.nn.Module,
    example_input: Any,
    folder: Path,
    *,
    loss: LossFunction | None = None,
    example_target: Any = None,
    overwrite: bool = False,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    crop_pct: float | None = None,
    crop_mode: Literal["center", "squash"] | None = None,
    interpolation: Literal["bilinear", "bicubic"] | None = None,
    class_names: Sequence[str] | None = None,
) -> None:
    """Writes a module and its weights as a folder that the binaries take as --model.

    A `loss` becomes part of the model. The other arguments say how it wants its images, and what
    its outputs mean. For a model of timm's they default to its pretrained_cfg. A module on the
    meta device is written without weights.
    """
    if loss is not None and not callable(loss):
        raise InputError(
            f"only a function can be exported as the loss; give {loss!r} to the session"
        )
    exported = _export(module, example_input, loss, example_target)
    given = {
        "mean": mean,
        "std": std,
        "crop_pct": crop_pct,
        "crop_mode": crop_mode,
        "interpolation": interpolation,
        "class_names": class_names,
    }
    published = getattr(module, "pretrained_cfg", None)  # timm's
    interface = {
        key: published[key]
        for key in ("mean", "std", "crop_pct", "crop_mode", "interpolation")
        if isinstance(published, Mapping) and published.get(key) is not None
    }
    for key in {"mean", "std"} & interface.keys():
        if len(interface[key]) != exported.sample[0]:
            interface[key] = [float(np.mean(interface[key]))]
    interface |= {key: as_array(each).tolist() for key, each in given.items() if each is not None}
    exported.model_file(interface).save(os.fsencode(folder), overwrite)


@in_pythons_words
class Session:
    """A model in training, in one layout. No layout changes a bit of anything that it returns.

    It takes iso-train's flags for the batch, the precision, the optimizer and the layout. Under
    mpirun or srun each process is a rank, and all make the same calls with the whole batch.
    Elsewhere this process runs all ranks, by turns.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and type(self) is Session:
            raise AttributeError(
                f"a session's {name} cannot be set; give it when the session is made, and let the "
                "learning rate change by sched, or by step(lr=)"
            )
        super().__setattr__(name, value)

    def __init__(
        self,
        model: Path | _core.ModelFile,
        *,
        loss: LossName | None = None,
        ignore_index: int = -100,
        class_weights: Any = None,
        seq_len: int | None = None,
        device: str = "auto",
        kernels: str = "auto",
        other_batch_sizes: Sequence[int] = (),
        **flags: Any,
    ) -> None:
        """`model` is a folder from `export_model`, or transformers' of a gpt2 or a llama, which
        then takes `seq_len` tokens. The `loss` is by default the model's own, or else
        cross-entropy. Each size of batch is planned in advance, so any but `batch_size` must be
        among `other_batch_sizes`."""
        names = [name for name in _core.Loss.__members__ if name != "custom"]
        if loss is not None and loss not in names:
            raise InputError(
                f"{loss!r} is no loss; use one of {', '.join(names)}, or give a function to "
                "from_torch or export_model"
            )
        file = (
            model
            if isinstance(model, _core.ModelFile)
            else _core.ModelFile.open(os.fsencode(model), seq_len or 0)
        )
        described = json.loads(file.text())
        self._inputs = described.get("inputs") or [{"shape": described["input"]}]
        self._output: list[int] = described["output"]
        self._outputs = described.get("outputs", [])
        self._targets = described.get("targets", [])
        self._loss: str = loss or ("custom" if described.get("loss") else "cross_entropy")
        if self._outputs and "cross_entropy" in self._loss:
            raise InputError(
                f"the model has {len(self._outputs)} outputs, and {self._loss} takes one; give a "
                "function as the loss"
            )
        if self._loss == "soft_cross_entropy" and math.prod(self._output) != self._output[0]:
            raise InputError(
                f"the model's output is {tuple(self._output)} for each sample, and {loss} takes "
                "only one logit for each class; flatten it if a sample has one softmax"
            )
        if self._loss != "cross_entropy" and (ignore_index != -100 or class_weights is not None):
            raise InputError(
                'ignore_index and class_weights are for loss="cross_entropy"; leave them out'
            )
        weights = (
            []
            if class_weights is None
            else as_floats(class_weights, self._output[:1], "class_weights").tolist()
        )
        self._rate: float | None = None
        self._exported: Exported | None = None
        self._session = _core.Session(
            file,
            _core.Loss[self._loss],
            command_line(flags),
            str(device),
            other_batch_sizes,
            kernels,
            ignore_index,
            weights,
        )

    @classmethod
    def from_torch(
        cls,
        module: torch.nn.Module,
        example_input: Any,
        *,
        loss: LossName | LossFunction | None = None,
        example_target: Any = None,
        **flags: Any,
    ) -> Session:
        """Starts from a copy of a module's weights. `example_input` is a batch of any size, as a
        tensor or a tuple of them, and so is the `example_target` of a loss of one's own."""
        exported = _export(module, example_input, loss, example_target)
        session = cls(exported.model_file({}), loss=None if callable(loss) else loss, **flags)
        exported.weights.clear()
        session._exported = exported
        return session

    @property
    def steps(self) -> int:
        """How many it has taken, with those before a checkpoint."""
        return self._session.steps()

    def step(self, inputs: Any, labels: Any = None, *, lr: float | None = None) -> StepReport:
        """One update from a global batch, as arrays or tensors in PyTorch's shapes. `labels` are
        classes under cross-entropy, none under "sum", the targets of a loss of one's own, and else
        shaped like the outputs. `lr` is this step's learning rate, in place of the schedule's."""
        batch = packed(inputs, self._inputs, "input")
        if lr != self._rate:
            self._session.set_learning_rate(None if lr is None else float(lr))
            self._rate = None if lr is None else float(lr)
        if self._loss == "custom" and (labels is None) == bool(self._targets):
            raise InputError(
                f"the loss takes {'a' if self._targets else 'no'} target, as example_target says"
            )
        if labels is None:
            return StepReport(*self._session.step(batch))
        if self._loss != "cross_entropy":
            return StepReport(
                *self._session.step_on_targets(batch, self._packed_targets(labels, len(batch)))
            )
        classes = as_array(parts_of(labels, 1, "label")[0])
        shape = (len(batch), *self._output[1:])
        is_one_each = classes.shape == shape[:1] and math.prod(shape) == len(batch)
        if classes.dtype.kind not in "iu" or not (classes.shape == shape or is_one_each):
            raise InputError(
                f"the labels must be {' x '.join(map(str, shape))} integers, not {classes.dtype} "
                f"{classes.shape}; "
                'probabilities need loss="soft_cross_entropy"'
            )
        narrowed = np.ascontiguousarray(classes, np.int32)
        if (narrowed != classes).any():
            raise InputError(
                f"the label {classes[narrowed != classes][0]} is not among the model's classes"
            )
        return StepReport(*self._session.step_on_labels(batch, narrowed))

    def predict(self, inputs: Any, *, average: bool = False) -> Any:
        """The outputs for any number of samples, as in PyTorch's eval mode. Here and below,
        `average` asks for the moving average of `model_ema_decay` in place of the weights. Several
        outputs come as a tuple."""
        batch = packed(inputs, self._inputs, "input")
        outputs = self._session.predict(batch, average).reshape(len(batch), *self._output)
        return unpacked(outputs, self._outputs) if self._outputs else outputs

    def weight(self, name: str, *, average: bool = False) -> Floats:
        """Or a running statistic."""
        return self._session.weight(name, average).reshape(self._session.shape(name))

    def gradient(self, name: str) -> Floats:
        """Of the last step, unscaled and before clipping."""
        return self._session.gradient(name).reshape(self._session.shape(name))

    def state_dict(self, *, average: bool = False) -> dict[str, Any]:
        """After `from_torch`, tensors under the module's own keys. Otherwise NumPy's arrays."""
        weights = {name: self.weight(name, average=average) for name in self._session.names()}
        if self._exported is None:
            return weights
        return self._exported.state_dict(weights, self._session.updates())

    def load_state_dict(self, state: Mapping[str, Any], *, average: bool = False) -> None:
        """Sets the weights, the statistics and the buffers, but not the optimizer's state."""
        if self._exported is not None:
            arrays = self._exported.load(state, self._session.updates())
        elif missing := [name for name in self._session.names() if name not in state]:
            raise InputError(f"the state lacks {missing[0]}; give one of the same model")
        else:
            arrays = {
                name: as_floats(state[name], self._session.shape(name), name)
                for name in self._session.names()
            }
        for name, array in arrays.items():
            self._session.set_weight(name, np.ascontiguousarray(array), average)

    def save_checkpoint(self, path: Path) -> None:
        """One file with the weights, the optimizer's state and the log."""
        self._session.save_checkpoint(os.fsencode(path))

    def load_checkpoint(self, path: Path) -> None:
        """Goes on from a session of the same model and job, in any layout."""
        self._session.load_checkpoint(os.fsencode(path))

    def write_log(self, path: Path) -> None:
        """For `check` and `read_log`."""
        self._session.write_log(os.fsencode(path))

    def _packed_targets(self, targets: Any, samples: int) -> Floats:
        if self._loss == "custom":
            return packed(targets, self._targets, "target", samples)
        shapes = [each["shape"] for each in self._outputs] or [self._output]
        parts = zip(parts_of(targets, len(shapes), "target"), shapes, strict=True)
        rows = [
            as_floats(part, [samples, *shape], "the targets").reshape(samples, -1)
            for part, shape in parts
        ]
        return np.ascontiguousarray(np.concatenate(rows, 1))
