"""Keyword arguments as a command line."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

Path: TypeAlias = str | os.PathLike[str]


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _plain(value: Any) -> Any:
    """An array or a scalar of NumPy's or PyTorch's as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def _text(value: Any) -> str:
    value = _plain(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return ",".join(f"{key}={_text(each)}" for key, each in value.items())
    if _is_list(value):
        return ",".join(map(_text, value))
    return str(value)


def command_line(flags: Mapping[str, Any], repeated: Collection[str] = ()) -> list[bytes]:
    """A flag among `repeated` is given once for each item of a list, or each key of a dict."""
    words = []
    for name, given in flags.items():
        values = [] if given is None else [_plain(given)]
        if name in repeated and isinstance(given, Mapping) and name != "layout":
            values = [{key: each} for key, each in given.items()]
        elif name in repeated and _is_list(given):
            values = list(given)
        for text in map(_text, values):
            if text:  # an empty one would take the next flag for its value
                words.append(os.fsencode(f"--{name.replace('_', '-')}={text}"))
    return words


def warn_of(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
