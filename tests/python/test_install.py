import os
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
JOB = dict(model="tied_mlp", data="fashion-mnist-sample", batch_size=16, grain=4, steps=3)


@pytest.mark.skipif(
    not os.environ.get("ISOTRAIN_TEST_WHEEL"), reason="it needs PyPI, which make test allows"
)
def test_a_wheel_trains_in_a_fresh_environment(run, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    pip = ("python", "-m", "pip")
    run(*pip, "wheel", "--no-deps", CHECKOUT)
    (wheel,) = Path().glob("isotrain-*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "fresh")
    pip += ("--python", "fresh/bin/python")
    run(*pip, "install", "--no-compile", wheel)
    installed = {line.partition("=")[0].split()[0] for line in run(*pip, "freeze").splitlines()}
    assert installed == {"isotrain", "numpy"}
    (package,) = Path("fresh").glob("lib/*/site-packages/isotrain")
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()

    flags = [f"--{key.replace('_', '-')}={value}" for key, value in JOB.items()]
    run("fresh/bin/iso-train", *flags, "--pp=2", "--out=binary", ranks=2)
    script = f"import isotrain; isotrain.train(**{JOB}, tp=2, out='OUT')"
    run("fresh/bin/python", "-c", script.replace("OUT", "ranks"), ranks=4)
    run("fresh/bin/python", "-c", script.replace("OUT", "started"))
    assert "All 3 runs are identical" in run("fresh/bin/iso-check", "binary", "ranks", "started")
    assert "dgx-h100" in run("fresh/bin/iso-sim", "--list-clusters")
    assert "isotrain[tensorboard]" in run(
        "fresh/bin/python", "-m", "isotrain.tensorboard", ".", status=1
    )
