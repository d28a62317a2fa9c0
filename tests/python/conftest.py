import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

import isotrain

BINARIES = Path(isotrain.__file__).with_name("bin")

# At the default, a tenth of the time goes into walking PyTorch's million objects.
gc.set_threshold(100_000)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    monkeypatch.setenv("OMPI_MCA_orte_tmpdir_base", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")


@pytest.fixture
def run():
    """Runs a command, in which "python" and the binaries are those under test."""

    def run(*words, ranks=None, status=0, warnings=False, **options):
        known = {"python": sys.executable, **{path.name: path for path in BINARIES.glob("iso-*")}}
        command = [str(known.get(word, word)) for word in words]
        if ranks:
            command = [
                "mpirun",
                "--oversubscribe",
                "--bind-to",
                "none",
                "-np",
                str(ranks),
                *command,
            ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=1500, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + (done.stderr if status or warnings else "")

    return run


@pytest.fixture
def stand_in(monkeypatch):
    """Makes device="cuda" the stand-in for a GPU."""
    monkeypatch.setenv("ISOTRAIN_CUDA_PLUGIN", os.environ["ISOTRAIN_STAND_IN"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
