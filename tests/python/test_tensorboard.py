import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import isotrain

accumulators = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")

JOB = dict(model="tied_mlp", data="synthetic", batch_size=4)


def shown(folder, tag):
    events = accumulators.EventAccumulator(folder).Reload().Scalars(tag)
    return [(event.step, event.value) for event in events]


def losses(log):
    return list(enumerate(log.train["loss"].astype(np.float32).tolist(), 1))


def test_events_follow_a_run_that_goes_on_or_starts_anew():
    from isotrain.tensorboard import follow

    followers = {}
    for flags in (
        dict(steps=5, stop_after=2),
        dict(steps=5, resume=True),
        dict(steps=3, seed=1, overwrite=True),
    ):
        log = isotrain.train(**JOB, **flags, out="runs/a")
        assert follow(Path("runs"), Path("events"), followers)
        assert shown("events/a", "train/loss") == losses(log)
    assert shown("events/a", "test/accuracy") == [(3, log.eval["correct"][0] / 4)]


def test_the_command_converts_and_serves(run):
    log = isotrain.train(**JOB, steps=3, out="runs/a")
    for _ in range(2):
        run("python", "-m", "isotrain.tensorboard", "runs", "--once")
    assert shown("runs/tensorboard/a", "train/loss") == losses(log)
    assert "absent is not a folder" in run(
        "python", "-m", "isotrain.tensorboard", "absent", status=2
    )

    command = [sys.executable, "-m", "isotrain.tensorboard", "runs", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[3].rstrip(";")
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"runs/tensorboard" in direct.open(address + "data/logdir").read()
        finally:
            server.terminate()
