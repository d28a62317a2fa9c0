"""Keyword arguments as a command line."""

import functools
import inspect
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from isotrain._core import InputError, RunError

Path: TypeAlias = str | os.PathLike[str]
Class = TypeVar("Class", bound=type)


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


def _reworded(message: str) -> str:
    message = re.sub(
        r"(?<![\w/-])--([a-z][a-z-]*)", lambda flag: flag[1].replace("-", "_"), message
    )
    message = re.sub(r"; those are [\w, -]+$", lambda names: names[0].replace("-", "_"), message)
    message = message.replace("Session::names", "state_dict()").replace("Settings::job", "Session")
    return re.sub(r"; see iso-\w+ help$", "", message.replace("Settings::", ""))


def in_pythons_words(owner: Class) -> Class:
    """Makes the errors of a class's methods name keyword arguments, and not flags."""

    def wrap(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **named: Any) -> Any:
            try:
                return method(*arguments, **named)
            except (InputError, RunError) as error:
                error.args = (_reworded(str(error)),)
                raise

        return call

    for name, member in list(vars(owner).items()):
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(owner, name, wrap(member))
    return owner


def warn_of(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
