"""A distributed trainer whose result no parallel layout changes, and its simulator.

Keyword arguments are the flags of the binaries, with `_` for `-`.
"""

from isotrain import _runtime  # noqa: F401

# isort: split
from isotrain import _core
from isotrain._core import InputError, RunError, Stopped, is_root
from isotrain._data import DataLoader
from isotrain._recorder import Recorder
from isotrain._session import Session, StepReport, export_model
from isotrain._tools import Log, Verdict, check, read_log, simulate, train

__version__: str = _core.version

__all__ = [
    "DataLoader",
    "InputError",
    "Log",
    "Recorder",
    "RunError",
    "Session",
    "StepReport",
    "Stopped",
    "Verdict",
    "check",
    "export_model",
    "is_root",
    "read_log",
    "simulate",
    "train",
]
