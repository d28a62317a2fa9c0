"""Puts the package's binaries on the PATH."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    """Becomes the binary whose name it was started under."""
    program = Path(__file__).with_name("bin") / Path(sys.argv[0]).name
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited
    os.execv(program, [str(program), *sys.argv[1:]])
