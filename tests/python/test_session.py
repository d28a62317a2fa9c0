import json
import sys
from pathlib import Path

import numpy as np
import pytest

import isotrain

LAYERS = [
    {"name": "conv", "op": "conv", "outputs": 16, "size": 3, "stride": 2, "bias": "conv.bias"},
    {"name": "norm", "op": "batch_norm"},
    {"name": "act", "op": "silu"},
    {"name": "mix", "op": "conv", "outputs": 8, "size": 1},
    {"name": "pool", "op": "adaptive_pool"},
    {"name": "head", "op": "linear", "outputs": 10},
]
DATA = dict(
    data="fashion-mnist-sample",
    batch_size=16,
    train_samples=40,
    eval_samples=20,
    augment="crop-flip",
    seed=3,
)
JOB = dict(batch_size=16, seed=3, grain=4, opt="adamw", model_ema_decay=0.5)


@pytest.fixture
def model():
    Path("model").mkdir()
    file = {"format": "isotrain-model", "format_version": 1, "input": [1, 28, 28], "layers": LAYERS}
    Path("model/isotrain_model.json").write_text(json.dumps(file))
    return "model"


def test_a_session_on_a_loader_is_iso_train(model):
    log = isotrain.train(model=model, **{**DATA, **JOB}, epochs=2, export="trained")
    loader = isotrain.DataLoader(model=model, **DATA)
    assert (loader.shape, loader.classes, loader.batch_sizes) == ((1, 28, 28), 10, [16, 8])
    session = isotrain.Session(
        model, **JOB, other_batch_sizes=loader.batch_sizes, layout="tp=2, pp=2", dp=2
    )
    reports = [session.step(*batch) for epoch in range(2) for batch in loader.epoch(epoch)]
    assert [each.loss for each in reports] == log.train["loss"].tolist()
    assert [each.digest for each in reports] == log.train["digest"].tolist()

    exported = isotrain.Session("trained")
    correct = 0
    for images, labels in loader.test_batches():
        assert np.array_equal(session.predict(images), exported.predict(images))
        correct += (session.predict(images).argmax(1) == labels).sum()
    assert correct == log.eval["correct"][0]
    assert "torch" not in sys.modules


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("session.step(images + isotrain.is_root(), labels)", "ranks 0 and 1 gave step different"),
        (
            "isotrain.is_root() and session.save_checkpoint('c.h5')",
            "save_checkpoint, and rank 1 at the end",
        ),
        (
            "isotrain.is_root() and session.write_log('l.h5'); session.step(images, labels)",
            "write_log, and rank 1 at step",
        ),
    ],
)
def test_ranks_that_part_are_told_so(model, run, call, message):
    script = f"""
import isotrain
images, labels = isotrain.DataLoader(**{DATA}).batch(0)
session = isotrain.Session("model", batch_size=16, pp=2)
{call}
"""
    assert message in run("python", "-c", script, ranks=2, status=1)


def test_a_checkpoint_goes_on_in_another_layout_under_mpirun(model, run):
    script = f"""
import sys, isotrain
loader = isotrain.DataLoader(**{DATA}, drop_last=True)
session = isotrain.Session("model", **{JOB}, layout=sys.argv[1])
if len(sys.argv) > 3:
    session.load_checkpoint("saved.h5")
for step in range(session.steps, 4):
    if step == 2 and len(sys.argv) == 3:
        session.save_checkpoint("saved.h5")
    session.step(*loader.batch(step))
session.write_log(sys.argv[2])
"""
    run("python", "-c", script, "zero=3", "whole.h5", ranks=2)
    run("python", "-c", script, "tp=2,pp=2", "resumed.h5", "load", ranks=4)
    assert "identical, bit for bit, in 4 steps" in str(isotrain.check("whole.h5", "resumed.h5"))
    with pytest.raises(isotrain.InputError, match="another job, which differs in lr"):
        isotrain.Session(model, **JOB, lr=0.5).load_checkpoint("saved.h5")


def test_bad_arguments_change_nothing(model):
    session = isotrain.Session(model, batch_size=2)
    before = session.state_dict()
    images = np.zeros((2, 1, 28, 28))
    for call, message in [
        (lambda: session.step(images.transpose(0, 2, 3, 1), [0, 1]), r"shape \(2, 1, 28, 28\)"),
        (lambda: session.step(images, [0.5, 1]), "2 integers"),
        (lambda: session.step(images, [0, 2**32]), "label 4294967296"),
        (lambda: session.step(images, [0, 10]), "label 10"),
        (lambda: session.step(images), "a label for each sample"),
        (
            lambda: session.load_state_dict(
                {**{key: value + 1 for key, value in before.items()}, "head.weight": 0}
            ),
            "head.weight",
        ),
        (lambda: session.load_checkpoint("absent.h5"), "absent.h5"),
        (
            lambda: isotrain.Session(model, mixup=0.2),
            "^mixup is not a setting of a session.* batch_size",
        ),
        (lambda: isotrain.Session(model, loss="mse"), "squared_error"),
        (
            lambda: isotrain.DataLoader(data="synthetic", lr=1),
            "^lr is not a setting of a data loader",
        ),
    ]:
        with pytest.raises(isotrain.InputError, match=message):
            call()
    assert all(np.array_equal(value, before[name]) for name, value in session.state_dict().items())
    assert session.predict(images[:0]).shape == (0, 10)
