import os
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import isotrain

torch = pytest.importorskip("torch")
torch.set_num_threads(1)

from torch.nn import functional as F  # noqa: E402
from torch_layouts import BATCH, STEPS, batch, network, on_ranks, train  # noqa: E402

LAYOUTS = ["ddp", "fsdp", "tp", "pp"]
MESHES = ["fsdp tp", "pp fsdp"]
ADAM = dict(optimizer_of=torch.optim.AdamW)
# Each with its layout, what it takes, and where it shows.
FAULTS = {
    "unreduced": ("ddp", {}, "gradients", "head.bias", "all-reduce is missing"),
    "summed": ("ddp", {}, "gradients", "head.bias", "is 2 times"),
    "nudged": ("fsdp", {}, "gradients", "up.weight", "is 1.01 times"),
    "own norm": ("pp", dict(clip=0.2), "gradients", "head.bias", "times the reference's"),
    "sampler": ("ddp", {}, "inputs", "inputs[0]", "other samples"),
    "labels": ("ddp", {}, "inputs", "inputs[0]", "paired otherwise"),
    "rate": ("tp", {}, "rate", "lr", "0.11 against 0.1"),
    "smoothed": ("fsdp", {}, "forward", "loss", "the loss is"),
    "frozen": ("ddp", {}, "weights", "embed.bias", "the weight embed.bias"),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    variants = {"": {}, " clipped": dict(clip=0.2), " adam": ADAM, " bf16": dict(autocast=True)}

    def on_two():
        for layout in LAYOUTS:
            train(folder / layout, layout)
            train(folder / f"{layout} adam", layout, **ADAM)
        train(folder / "pp clipped", "pp", clip=0.2)
        train(folder / "ddp bf16", "ddp", autocast=True)
        for fault, (layout, settings, *_) in FAULTS.items():
            for at in 1, 4:
                train(folder / f"{fault} {at}", layout, fault, at, **settings)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        on_ranks(2, on_two)
        on_ranks(4, lambda: [train(folder / mesh, mesh) for mesh in MESHES])
    for name, settings in variants.items():
        train(folder / f"one{name}", **settings)
    return folder


def finding(*folders, **flags):
    return isotrain.check(*folders, **flags).details["runs"][1]


def test_the_log_holds_what_the_loop_saw_and_no_bit_changes():
    model, losses, norms = network(), [], []
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)
    for step in range(1, STEPS + 1):
        images, labels = batch(step)
        losses.append(F.cross_entropy(model(images), labels))
        losses[-1].backward()
        norms.append([each.grad.double().norm().item() for each in model.parameters()])
        optimizer.step()
        optimizer.zero_grad()
    random_state = torch.get_rng_state()

    recorded = train("run")
    assert all(map(torch.equal, model.parameters(), recorded.parameters()))
    assert torch.equal(random_state, torch.get_rng_state())
    log = isotrain.read_log("run")
    assert log.finished and log.train["loss"].tolist() == [each.item() for each in losses]
    assert set(log.train["lr"]) == {0.1} and set(log.train["samples"]) == {BATCH}
    assert log.tensors["gradients"].names == [name for name, _ in model.named_parameters()]
    np.testing.assert_allclose(log.tensors["gradients"].norm, norms, rtol=1e-12)
    np.testing.assert_allclose(log.train["grad_norm"], np.linalg.norm(norms, axis=1), rtol=1e-12)
    last = [each.double().norm().item() for each in model.parameters()]
    np.testing.assert_allclose(log.tensors["weights"].norm[STEPS], last, rtol=1e-12)
    assert log.tensors["inputs"].norm[-1, 0] == pytest.approx(images.double().norm().item())
    train("again")
    assert isotrain.check("run", "again").identical


@pytest.mark.parametrize("layout", LAYOUTS + MESHES)
def test_digests_are_of_the_logical_tensors(runs, layout):
    one, other = isotrain.read_log(runs / "one"), isotrain.read_log(runs / layout)
    assert other.tensors["weights"].names == one.tensors["weights"].names
    assert (other.tensors["weights"].digest[0] == one.tensors["weights"].digest[0]).all()
    for column in "input_digest", "samples":
        assert (other.train[column] == one.train[column]).all()
    np.testing.assert_allclose(other.train["loss"], one.train["loss"], rtol=1e-5)


@pytest.mark.parametrize(
    "name", [*LAYOUTS, *MESHES, *(f"{each} adam" for each in LAYOUTS), "pp clipped", "ddp bf16"]
)
def test_a_sound_layout_differs_by_rounding(runs, name):
    variant = name.split()[-1]
    reference = runs / ("one" if variant in LAYOUTS else f"one {variant}")
    found = finding(reference, runs / name)
    assert found["cause"] == "rounding" and "fault" not in found, found["detail"]
    assert found["parted"]["step"] == 1
    assert found["parted"]["tensor"] in dict(network().named_parameters())
    assert (
        finding(reference, runs / name, rtol=0.1 if variant == "bf16" else 1e-4)["result"]
        == "close"
    )


def test_layouts_that_round_alike_are_identical(runs):
    assert isotrain.check(runs / "ddp", runs / "fsdp").identical


@pytest.mark.parametrize("at", [1, 4])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named(runs, fault, at):
    _, settings, phase, tensor, words = FAULTS[fault]
    pair = runs / ("one clipped" if settings else "one"), runs / f"{fault} {at}"
    exact, tolerant = finding(*pair), finding(*pair, rtol=1e-4)
    assert exact["cause"] == "fault" and words in exact["detail"], exact["detail"]
    for place in exact["fault"], tolerant["parted"]:
        assert (place["step"], place["in"], place["tensor"]) == (at, phase, tensor)
    assert tolerant["result"] == "different"


def test_the_page_has_the_verdict_and_the_distance(runs, run):
    run("iso-report", runs / "one", runs / "tp", runs / "summed 4", "--out=page.html")
    page = Path("page.html").read_text()
    assert "2 of 3 runs differ" in page and "Distance of the weights" in page
    assert "jumps at step 4" in page and "cannot be simulated" not in page


def record(out, model, steps=3, ending=None):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with isotrain.Recorder(model, optimizer, out) as recorder:
        for step in range(steps):
            images, labels = batch(step)

            def closure(images=images, labels=labels):
                optimizer.zero_grad()
                loss = F.cross_entropy(model(images), labels)
                loss.backward()
                return loss

            recorder.step(optimizer.step(closure).item(), {"x": images, "y": labels.numpy()})
        if ending:
            ending()


def test_a_crash_leaves_a_log_that_opens_and_never_agrees():
    record("whole", network(), 5)
    with pytest.raises(ZeroDivisionError):
        record("raised", network(), ending=lambda: 1 / 0)
    if (child := os.fork()) == 0:
        record("killed", network(), ending=lambda: os.kill(os.getpid(), signal.SIGKILL))
    os.waitpid(child, 0)
    for name in "raised", "killed":
        log = isotrain.read_log(name)
        assert not log.finished and len(log.train["loss"]) == 3 and log.train["grad_norm"].all()
        with pytest.raises(isotrain.InputError, match="incomplete, and nothing differs in its 3"):
            isotrain.check("whole", name)
    changed = network()
    changed.up.weight.data = changed.up.weight.data.flip(0)
    record("changed", changed)
    assert "starting value of up.weight" in finding("killed", "changed")["detail"]


def test_adam_on_a_gradient_that_is_all_rounding_is_no_fault():
    for out, order in ("forward", slice(None)), ("backward", list(reversed(range(BATCH)))):
        torch.manual_seed(0)
        layers = torch.nn.Conv2d(1, 9, 6), torch.nn.BatchNorm2d(9), torch.nn.Flatten()
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
        with isotrain.Recorder(model, optimizer, out) as recorder:
            for step in range(STEPS):
                images, labels = (each[order] for each in batch(step))
                optimizer.zero_grad()
                (loss := F.cross_entropy(model(images), labels)).backward()
                optimizer.step()
                recorder.step(loss, (images, labels))
    assert finding("forward", "backward")["cause"] == "rounding"
    assert not isotrain.check("forward", "backward", rtol=1e-4)


def test_other_models_and_lengths_are_told_apart():
    record("one", network())
    record("longer", network(), 4)
    record("wrapped", torch.nn.Sequential(network()))
    assert "the runs have 3 and 4 steps" in finding("one", "longer")["detail"]
    assert "conv.weight is only in the reference" in finding("one", "wrapped")["detail"]
    assert not isotrain.check("one", "longer", rtol=0.5)
    assert not isotrain.check("one", "wrapped", rtol=0.5)


def test_memory_formats_and_wrappers_change_no_digest():
    def digests(out, wrap):
        torch.manual_seed(0)
        model = wrap(torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)))
        isotrain.Recorder(model, torch.optim.SGD(model.parameters()), out).close()
        weights = isotrain.read_log(out).tensors["weights"]
        return dict(zip(weights.names, weights.digest[0], strict=True))

    plain = digests("plain", lambda model: model)
    assert "1.running_var" in plain
    assert digests("last", lambda model: model.to(memory_format=torch.channels_last)) == plain
    assert digests("compiled", partial(torch.compile, backend="eager")) == plain


def test_misuse_is_refused_and_loses_nothing():
    model = network()
    optimizer = torch.optim.SGD(model.parameters())
    record("run", model)
    with pytest.raises(isotrain.InputError, match="overwrite=True"):
        isotrain.Recorder(model, optimizer, "run")
    assert len(isotrain.read_log("run").train["loss"]) == 3
    with pytest.raises(isotrain.InputError, match="give the optimizer after the model"):
        isotrain.Recorder(optimizer, model, "other")
    with pytest.raises(isotrain.InputError, match=r"0\.weight has the shapes"):
        isotrain.Recorder(
            [torch.nn.Sequential(each) for each in (model.up, model.down)], optimizer, "other"
        )
    with isotrain.Recorder(model, optimizer, "run", overwrite=True) as recorder:
        with pytest.raises(isotrain.InputError, match=r"inputs\[1\] is a str"):
            recorder.step(1.0, (torch.ones(2), "cat.png"))
        recorder.step(1.0)
    assert isotrain.read_log("run").train["skipped"].tolist() == [1]
    with pytest.raises(isotrain.InputError, match="closed"):
        recorder.step(1.0)
