"""Loads the newer of two C++ runtimes, before the extension loads the system's.

A process has only one libstdc++. Packages from conda need their environment's, and the system's
compiler has built isotrain against its own, so only the newer serves both.
"""

import ctypes
import sys
import sysconfig
from pathlib import Path

NAME = "libstdc++.so.6"


def version(library: Path) -> list[int]:
    return [int(part) for part in library.resolve().name.split(".") if part.isdigit()]


own = Path(sys.base_prefix, "lib", NAME)
folders = (f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}", "/usr/lib64", "/usr/lib")
if own.exists() and all(version(own) > version(Path(folder, NAME)) for folder in folders):
    ctypes.CDLL(str(own))
