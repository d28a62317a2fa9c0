import ast
import json
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import isotrain
from isotrain import _core

JOB = dict(
    model="resnet8",
    data="fashion-mnist-sample",
    image_size=12,
    batch_size=16,
    grain=4,
    eval_samples=20,
)
QUESTION = dict(model="vit_base_patch16_224", batch_size=4096, cluster="dgx-h100", nodes=4)


def interrupt(call, ready):
    """Presses Ctrl-C from another thread, which can only run while the call leaves it the GIL."""

    def press():
        while not ready():
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        call()
    signal.signal(signal.SIGINT, previous)


def test_a_prediction_is_that_of_iso_sim(run):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in QUESTION.items()]
    printed = json.loads(
        run("iso-sim", *flags, "--set=cost.per_device_hour=7", "--recompute=all", "--json")
    )
    assert (
        isotrain.simulate(**QUESTION, set={"cost.per_device_hour": 7}, recompute="all", pp=None)
        == printed
    )


def test_a_sweep_is_a_list():
    rows = isotrain.simulate(
        model="resnet50", cluster="dgx-h100", batch_size=1024, sweep={"nodes": np.array([1, 2])}
    )
    assert [row["layout"] for row in rows] == ["dp=8", "dp=16"]


def test_errors_and_warnings_are_the_binaries():
    with pytest.raises(isotrain.InputError, match="did you mean --batch-size"):
        isotrain.simulate(model="resnet8", cluster="dgx-h100", batchsize=8)
    with pytest.raises(ValueError, match=r"caf\\xe9"):
        isotrain.read_log(os.fsdecode(b"caf\xe9"))
    with pytest.warns(UserWarning, match="only --replay reads"):
        isotrain.simulate(**QUESTION, device="cpu")


@pytest.mark.parametrize("layout", ["dp=1", "dp=2"])
def test_a_run_fails_with_its_reason(layout):
    with pytest.raises(isotrain.InputError, match=r"^--model resnet9 is neither[^\n]*$"):
        isotrain.train(**{**JOB, "model": "resnet9"}, layout=layout)
    with pytest.raises(isotrain.RunError, match="not finite"):
        isotrain.train(**JOB, steps=9, lr=1e30, layout=layout)


def test_every_way_to_start_ranks_gives_the_same_log(run):
    one = isotrain.train(**JOB, steps=3, out="one")
    assert one.finished and one.job["steps"] == 3 and one.eval["samples"].tolist() == [20]
    assert one.train["loss"].shape == (3,) and one.train["digest"].dtype == np.uint64
    unsaved = isotrain.train(**JOB, steps=3, ranks=2)
    assert unsaved.train["digest"].tolist() == isotrain.read_log("one").train["digest"].tolist()
    assert len(unsaved.memory["planned_bytes"]) == 2

    isotrain.train(**JOB, steps=3, layout="dp=2", out=Path("a b"))
    isotrain.train(**JOB, steps=3, layout={"tp": 2, "pp": 2}, virtual=True, out="turns")
    twice = f"import isotrain\nfor out in 'cd': isotrain.train(**{JOB}, steps=3, pp=2, out=out)"
    run("python", "-c", twice, ranks=4)
    verdict = isotrain.check("one", "a b", "turns", "c", "d/log.h5")
    assert verdict and verdict.identical and "All 5 runs are identical" in str(verdict)
    assert [each["ranks"] for each in verdict.details["runs"]] == [1, 2, 4, 4, 4]

    isotrain.train(**JOB, steps=3, sums="float", dp=2, virtual=True, out="float")
    isotrain.train(**JOB, steps=3, sums="float", out="float1")
    assert not isotrain.check("float", "float1")
    assert isotrain.check(audit="one").identical


def test_check_runs_a_job_in_layouts():
    verdict = isotrain.check(**JOB, steps=2, layout=["dp=2", "pp=2"], virtual=True, out="check")
    assert verdict.identical and len(verdict.details["runs"]) == 3
    with pytest.raises(isotrain.RunError, match="status 1"):
        isotrain.check(
            **JOB, steps=2, layout="dp=2", launcher="false", no_predict=True, out="failed"
        )


def test_a_rank_that_raises_ends_the_others(run):
    script = f"import isotrain\nassert isotrain.is_root(), 'not the root'\nisotrain.train(**{JOB})"
    assert "not the root" in run("python", "-c", script, ranks=2, status=1)


@pytest.mark.parametrize("layout", ["dp=1", "dp=2"])
def test_ctrl_c_leaves_a_checkpoint(layout):
    job = dict(JOB, steps=10**6, no_eval=True)
    interrupt(lambda: isotrain.train(**job, layout=layout, out="cut"), Path("cut/log.h5").exists)
    steps = len(isotrain.read_log("cut").train["loss"]) + 2
    resumed = isotrain.train(**job, out="cut", resume=True, stop_after=steps)
    assert (
        resumed.train["digest"].tolist()
        == isotrain.train(**job, out="whole", stop_after=steps).train["digest"].tolist()
    )
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_ctrl_c_stops_a_search_and_a_check():
    start = time.monotonic()
    endless = dict(QUESTION, search=True, sweep={"seed": range(1000)})
    interrupt(lambda: isotrain.simulate(**endless), lambda: time.monotonic() > start + 0.5)
    job = dict(JOB, steps=10**6, layout="dp=2", no_predict=True, out="check")
    interrupt(lambda: isotrain.check(**job), Path("check/dp1/log.h5").exists)


def test_the_stubs_name_all_that_is_bound():
    def declared(body):
        named = (getattr(each, "targets", [getattr(each, "target", each)])[0] for each in body)
        return {getattr(each, "name", getattr(each, "id", "_")) for each in named}

    def public(names):
        return {name for name in names if not name.startswith("_")}

    stub = ast.parse(Path(isotrain.__file__).with_name("_core.pyi").read_text()).body
    assert public(declared(stub)) == public(vars(_core))
    for kind in (each for each in stub if isinstance(each, ast.ClassDef)):
        assert public(declared(kind.body)) == public(vars(getattr(_core, kind.name)))
