import functools
import json
import re
from pathlib import Path

import pytest

import isotrain
from isotrain import _session

torch = pytest.importorskip("torch")

from against_torch import batches, distance, errors, fingerprint  # noqa: E402
from modules import MODELS, Net, around  # noqa: E402
from test_training import CASES  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402


@pytest.fixture(scope="module")
def unused():
    """The entries of the reader's tables that nothing has called yet."""
    from isotrain._from_torch import decomposing, decompositions, operators

    unused = set()
    with pytest.MonkeyPatch.context() as patch:
        for number, table in enumerate([operators.OPERATORS, decompositions.DECOMPOSITIONS]):
            for name, function in table.items():
                unused.add((number, name))

                def noting(*arguments, key=(number, name), function=function):
                    unused.discard(key)
                    return function(*arguments)

                patch.setitem(table, name, noting)
        patch.setattr(decomposing, "TRACED", {})
        yield unused


@pytest.fixture(scope="module")
def imported(unused, tmp_path_factory):
    """One of MODELS as a folder, and the errors of its session. One trace serves both."""

    @functools.cache
    def imported(name):
        torch.manual_seed(0)
        module, data = MODELS[name](), batches((6, 3, 9, 8), 5)
        folder = tmp_path_factory.mktemp(name) / "model"
        exported = _session._export(module, data[0][0], None, None)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_session, "_export", lambda *_: exported)
            isotrain.export_model(module, data[0][0], folder)
            return folder, errors(module, data, lr=0.002)

    return imported


@pytest.fixture
def folder_of(imported):
    return lambda name: imported(name)[0]


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_five_steps_are_pytorchs(name, imported):
    _, found = imported(name)
    assert found["logits"] < 2e-6 and found["loss"] < 1e-5, found
    assert found["weights"] < 1e-3 and found["statistics"] < 1e-5, found


@pytest.mark.parametrize("name", MODELS)
def test_no_layout_or_device_changes_a_bit(name, folder_of, stand_in):
    bits = functools.partial(
        fingerprint, folder_of(name), batches((7, 3, 9, 8), 5, 2), grain=2, opt="adamw"
    )
    one = bits(device="cpu")
    assert bits(device="cpu", layout="dp=2,tp=2,pp=2,zero=3,recompute=all") == one
    for layout in ("dp=1", "tp=2"):
        assert bits(device="cuda", layout=layout) == one


def test_windows_and_pads_become_part_of_their_layers(folder_of):
    def layers(name):
        return json.loads((folder_of(name) / "isotrain_model.json").read_text())["layers"]

    assert [each.get("overhang") for each in layers("same_padding")][1:3] == [1, 1]
    ops = [each["op"] for each in layers("shifted_windows")]
    assert ops.count("attention") == 1 and "softmax" not in ops


DRAWS = {  # each with its mean and its deviation
    lambda x: torch.rand(x.shape): (0.5, 12**-0.5),
    torch.rand_like: (0.5, 12**-0.5),
    lambda x: torch.randn(x.shape): (0, 1),
    torch.randn_like: (0, 1),
    lambda x: torch.empty(x.shape).uniform_(-1, 3): (1, 4 * 12**-0.5),
    lambda x: torch.empty_like(x).normal_(2, 0.5): (2, 0.5),
    lambda x: torch.randint(2, 4, x.shape): (2.5, 0.5),
    lambda x: x.new_empty(x.shape).bernoulli_(0.2): (0.2, 0.4),
    lambda x: F.dropout(x * 0 + 1, 0.5): (1, 1),
    lambda x: F.dropout2d(x[..., None, None] * 0 + 1, 0.2)[..., 0, 0]: (1, 0.5),
}


def drawing():
    return Net(lambda m, x: tuple(draw(m.fc(x)) for draw in DRAWS), fc=nn.Linear(2, 5000))


def test_random_numbers_have_their_distributions():
    x = torch.ones(2, 2)
    session = isotrain.Session.from_torch(drawing(), x, loss="sum", batch_size=2)
    for numbers, expected in zip(session.predict(x), DRAWS.values(), strict=True):
        assert (numbers.mean(), numbers.std()) == pytest.approx(expected, abs=0.04)
        assert (numbers[0] != numbers[1]).any()


def test_these_tests_use_every_operator(folder_of, unused):
    from isotrain._from_torch import export

    for name in MODELS:
        folder_of(name)
    for module, inputs, target, flags in CASES.values():
        export.Exported(module, inputs, flags.get("loss"), target)
    export.Exported(drawing(), torch.ones(2, 2))
    assert not unused


def test_dropout_and_drop_path_are_found():
    def drop_path(m, x):
        return x * x.new_empty(len(x), 1, 1, 1).bernoulli_(0.75).div_(0.75) if m.training else x

    module = around(Net(drop_path), nn.Dropout(0.3))
    isotrain.export_model(module, torch.zeros(1, 3, 9, 8), "model")
    layers = json.loads(Path("model/isotrain_model.json").read_text())["layers"]
    assert [(each["op"], each["rate"]) for each in layers if "rate" in each] == [
        ("drop_path", 0.25),
        ("dropout", 0.3),
    ]
    assert all(each.training for each in module.modules())


def test_features_and_dense_targets():
    module = Net(
        lambda m, x: m.model(m.fc(x)).unflatten(1, (2, 3)).mT,
        fc=nn.Linear(100, 20),
        model=Net(lambda m, x: m.fc(x.relu()), fc=nn.Linear(20, 6)),
    )
    inputs, targets = torch.randn(4, 100), torch.randn(4, 3, 2)
    isotrain.export_model(module, inputs, "model")
    session = isotrain.Session("model", loss="squared_error", batch_size=4)
    loss = F.mse_loss(module(inputs), targets)
    loss.backward()
    assert distance(session.predict(inputs), module(inputs)) < 1e-6
    assert distance(session.step(inputs, targets).loss, loss) < 1e-6
    assert distance(session.gradient("fc.weight"), module.fc.weight.grad) < 1e-5
    assert isotrain.simulate(model="model", cluster="dgx-h100")["fits"]
    with pytest.raises(isotrain.InputError, match="is no image"):
        isotrain.train(model="model", data="fashion-mnist-sample")


def test_a_module_on_the_meta_device_can_be_simulated():
    with torch.device("meta"):
        module = nn.Sequential(
            nn.Flatten(), nn.Linear(3 * 64 * 64, 2**18), nn.ReLU(), nn.Linear(2**18, 10)
        )
    isotrain.export_model(module, torch.zeros(1, 3, 64, 64), "model")
    assert not Path("model/model.safetensors").exists()
    assert isotrain.simulate(model="model", cluster="dgx-h100")["peak_bytes"] > 4 * 3 * 2**30


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Net(lambda m, x: x.lgamma()), "aten.lgamma.default in 0.1 (Net)"),
        (nn.BatchNorm2d(16, track_running_stats=False), "in 0.1 (BatchNorm2d)"),
        (Net(lambda m, x: x - x.mean(0)), "mixes the samples"),
        (
            Net(lambda m, x: x + x[:1]),
            "aten.add.Tensor in 0.1 (Net) cannot be trained: it mixes the samples",
        ),
        (Net(lambda m, x: x + torch.randn(8)), "aten.randn.default in 0.1"),
        (Net(lambda m, x: x if x.sum() > 0 else -x), "torch.export cannot read the module"),
    ],
)
def test_the_rest_is_refused_by_operator_and_path(layer, message):
    with pytest.raises(isotrain.InputError, match=re.escape(message)):
        isotrain.export_model(around(layer), torch.zeros(1, 3, 9, 8), "model")
    assert not Path("model").exists()


def test_a_refusal_lists_all_obstacles():
    layers = [
        Net(lambda m, x: x.lgamma()),
        Net(lambda m, x: x - x.mean(0)),
        Net(lambda m, x: x.lgamma()),
    ]
    module = around(*layers, nn.Conv2d(16, 4, 1), Net(lambda m, x: x.digamma()))
    with pytest.raises(isotrain.InputError) as refusal:
        isotrain.export_model(module, torch.zeros(1, 3, 9, 8), "model")
    first, second, third = str(refusal.value).splitlines()
    assert "lgamma.default in 0.1 (Net) and 1 more" in first
    assert "in 0.2 (Net)" in second and "digamma" in third
