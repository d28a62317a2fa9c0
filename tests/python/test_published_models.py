import sys
from pathlib import Path

import pytest

import isotrain

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
models = pytest.importorskip("torchvision.models")

from against_torch import batches, errors  # noqa: E402

# Their own classes, narrow or shallow where a full one would take minutes.
MODELS = {
    "resnet": lambda: models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], 10),
    "resnext": lambda: models.ResNet(
        models.resnet.Bottleneck, [1, 1, 1, 1], 10, groups=8, width_per_group=4
    ),
    "vit": lambda: timm.create_model(
        "vit_tiny_patch16_224", img_size=48, depth=2, num_classes=10, init_values=0.5
    ),
}


@pytest.mark.filterwarnings("ignore:nothing says how")
@pytest.mark.parametrize("name", MODELS)
def test_it_trains_as_in_pytorch_and_alike_on_eight_ranks(name, run):
    torch.manual_seed(0)
    module, data = MODELS[name](), batches((8, 3, 48, 48), 10)
    found = errors(module, data, lr=1e-4)
    # A ReLU that switches between fp32 and float64 moves the updates, in PyTorch's own fp32 too.
    assert (
        found["logits"] < 5e-6
        and found["loss"] < 1e-3
        and found["weights"] < (1e-3 if name == "vit" else 0.05)
    ), found
    assert found["statistics"] < 1e-3, found

    isotrain.export_model(module, data[0][0], "model", mean=0.5, std=0.25)
    job = ["--model=model", "--data=synthetic", "--batch-size=8", "--grain=4", "--steps=2"]
    verdict = run("iso-check", *job, "--layout=dp=2,tp=2,pp=2", "--no-predict", "--out=check")
    assert "All 2 runs are identical" in verdict


def test_vgg_is_read_with_its_dropout():
    isotrain.export_model(models.vgg11().to("meta"), torch.zeros(1, 3, 32, 32), "model")
    theirs = isotrain.simulate(
        model="model", cluster="dgx-h100", nodes=1, batch_size=256, layout="tp=2,pp=2"
    )
    assert (
        theirs["fits"]
        and Path("model/isotrain_model.json").read_text().count('"op":"dropout"') == 2
    )


def test_the_example_study_runs(run):
    pytest.importorskip("matplotlib")
    printed = run(
        sys.executable,
        Path(__file__).parents[2] / "examples/python/study.py",
        "--width=256",
        "--depth=2",
    )
    assert "All 2 runs are identical" in printed and Path("study.png").stat().st_size > 0
