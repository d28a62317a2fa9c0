import importlib
import json
import sys
from pathlib import Path

import pytest

import isotrain

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")
models = pytest.importorskip("torchvision.models")

from against_torch import batches, distance, errors, fingerprint, one_step_errors, with_live_weights  # noqa: E402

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


def small_transformer(kind, **sizes):
    return transformers.AutoConfig.for_model(kind, num_labels=10, image_size=32, **sizes)


TINY = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
FAMILIES = {
    "swin": lambda: timm.models.SwinTransformerV2(
        32,
        num_classes=10,
        embed_dim=16,
        depths=(2, 1),
        num_heads=(2, 4),
        window_size=4,
        drop_path_rate=0,
    ),
    "eva": lambda: timm.create_model(
        "eva02_tiny_patch14_224", img_size=32, patch_size=8, depth=1, num_classes=10
    ),
    "beit": lambda: transformers.BeitForImageClassification(
        small_transformer("beit", use_relative_position_bias=True, drop_path_rate=0.0, **TINY)
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_has_pytorchs_gradients_in_any_layout(name):
    torch.manual_seed(0)
    module, data = with_live_weights(FAMILIES[name]()), batches((4, 3, 32, 32), 10, 1)
    isotrain.export_model(module, data[0][0], "model")
    ours, _ = one_step_errors(module, isotrain.Session("model", batch_size=4), *data[0])
    assert max(ours.values()) < 1e-4, ours
    one = fingerprint("model", data, grain=2)
    assert fingerprint("model", data, grain=2, layout="dp=2,tp=2,pp=2,zero=3") == one


def test_a_folder_of_transformers_is_exported_tuned_and_loaded_back(monkeypatch, capsys):
    from safetensors.torch import load_file

    from isotrain import export

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["export", *words])
        return export.main()

    names = {"id2label": dict(enumerate("abcdefghij"))}
    module = transformers.ViTForImageClassification(
        small_transformer("vit", **TINY, **names)
    ).eval()
    module.save_pretrained("theirs")
    transformers.ViTImageProcessor(
        size={"height": 32, "width": 32}, image_std=[0.25] * 3
    ).save_pretrained("theirs")
    assert command("theirs", "ours", "--pretrained") == 0
    described = json.loads(Path("ours/isotrain_model.json").read_text())
    assert described["std"] == [0.25] * 3 and described["class_names"][2] == "c"
    images = torch.randn(2, 3, 32, 32)
    assert distance(isotrain.Session("ours").predict(images), module(images).logits) < 1e-5

    isotrain.train(model="ours", data="fashion-mnist-sample", steps=2, no_eval=True, export="tuned")
    module.load_state_dict(load_file("tuned/model.safetensors"))
    tuned = isotrain.Session("tuned").predict(images)
    assert (
        distance(tuned, module(images).logits)
        < 1e-5
        < distance(tuned, isotrain.Session("ours").predict(images))
    )

    assert command("theirs", "ours") == 2 and "--overwrite" in capsys.readouterr().err
    assert command("no_such_net", "other") == 2 and "no_such_net" in capsys.readouterr().err
    assert command("test_vit", "other", "--num-classes=3") == 0
    assert json.loads(Path("other/isotrain_model.json").read_text())["output"] == [3]


@pytest.mark.parametrize(
    ("example", "flags", "checks"),
    [
        ("mae", ["--data=fashion-mnist-sample", "--steps=2"], 1),
        ("distill", ["--data=fashion-mnist-sample", "--steps=2"], 1),
        ("language", ["--gpt2=random"], 2),
    ],
)
def test_an_example_matches_pytorch_and_eight_ranks(example, flags, checks, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/python")
    monkeypatch.setattr(sys, "argv", [example, *flags])
    importlib.import_module(example).main()
    assert capsys.readouterr().out.count("is identical to one rank") == checks
