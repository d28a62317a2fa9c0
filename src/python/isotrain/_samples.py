"""A batch of a model file's inputs or targets, as a session takes it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isotrain._arrays import Floats, as_array
from isotrain._core import InputError

EXACT_INTEGERS = 2**24


def as_floats(values: Any, shape: Sequence[int], what: str) -> Floats:
    array = as_array(values)
    if array.dtype.kind not in "biuf" or array.shape != tuple(shape):
        raise InputError(
            f"{what} must be numbers of shape {tuple(shape)}, not {array.dtype} {array.shape}"
        )
    return np.asarray(array, np.float32)


def _require_fit(array: Any, listed: Mapping[str, Any], what: str) -> None:
    kind = listed.get("type", "float")
    if kind == "float":
        return
    if array.dtype.kind not in "biu":
        raise InputError(f"{what} must be {kind}s, as the example was, and not {array.dtype}")
    low, end = (0, 2) if kind == "boolean" else (-EXACT_INTEGERS, EXACT_INTEGERS + 1)
    if "below" in listed:
        low, end = 0, listed["below"]
    wrong = ((array < low) | (array >= end)) & (array != listed.get("ignored", low))
    if wrong.any():
        raise InputError(f"{what} have {array[wrong][0]}, and must be from {low} to {end - 1}")


def parts_of(given: Any, count: int, what: str) -> Sequence[Any]:
    is_several = isinstance(given, tuple) or (isinstance(given, list) and count > 1)
    if count == 1 and is_several and len(given) == 1 and hasattr(given[0], "shape"):
        return given
    if count > 1 and (not is_several or len(given) != count):
        raise InputError(f"the {what}s must be a tuple of {count}, as the example was")
    return given if count > 1 else [given]


def packed(
    given: Any, listed: Sequence[Mapping[str, Any]], what: str, samples: int | None = None
) -> Floats:
    """A row for each sample, with its tensors in turn, and images channels last."""
    rows = []
    for number, (part, entry) in enumerate(
        zip(parts_of(given, len(listed), what), listed, strict=True)
    ):
        name = f"the {what}s" + (f" at place {number} of the tuple" if len(listed) > 1 else "")
        array = as_array(part)
        if samples is None:
            samples = array.shape[0] if array.ndim else 1
        batch = as_floats(array, [samples, *entry["shape"]], name)
        _require_fit(array, entry, name)
        batch = np.moveaxis(batch, 1, -1) if batch.ndim == 4 else batch
        rows.append(batch.reshape(samples, math.prod(entry["shape"])))
    return np.ascontiguousarray(rows[0]) if len(rows) == 1 else np.concatenate(rows, 1)


def unpacked(rows: Floats, listed: Sequence[Mapping[str, Any]]) -> tuple[Any, ...]:
    """Of outputs, which are in PyTorch's order."""
    ends = np.cumsum([math.prod(each["shape"]) for each in listed])
    types = {"float": np.float32, "integer": np.int64, "boolean": np.bool_}
    return tuple(
        part.reshape(len(rows), *each["shape"]).astype(types[each.get("type", "float")])
        for part, each in zip(np.split(rows, ends[:-1], 1), listed, strict=True)
    )
