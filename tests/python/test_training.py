"""Inputs, outputs, losses, rates and random numbers of one's own."""

import copy
import re

import numpy as np
import pytest

import isotrain

torch = pytest.importorskip("torch")

from against_torch import distance  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

SAMPLES, TOKENS, WIDTH = 8, 5, 16
LAYOUTS = [
    {"layout": "dp=2,tp=2,pp=2,zero=3"},
    {"layout": "tp=2,pp=2,recompute=all,overlap-p2p=true", "device": "cuda"},
]
RATES = [0.1, 0.0, 0.3]


class Net(nn.Module):
    def __init__(self, function, words=11, tied=False):
        super().__init__()
        torch.manual_seed(0)
        self.function = function
        self.words = nn.Embedding(words, WIDTH, padding_idx=None if tied else 1)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH))
        self.last, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, words)
        if tied:
            self.head.weight = self.words.weight

    def features(self, ids):
        x = self.words(ids)
        return self.last(x + self.mlp(x)).tanh()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def by_token(m, ids):
    return m.head(m.features(ids))


def classes_second(m, ids):
    return by_token(m, ids).mT


def pooled(m, ids):
    return m.head(m.features(ids).mean(1))


def masked(m, ids, shown, extra):
    x = m.features(ids) + extra.flatten(2).mT
    x = F.scaled_dot_product_attention(x, x, x, shown[:, None])
    return m.head((x * shown[..., None]).sum(1) / shown.sum(1, keepdim=True)), x[:, 0]


def focal(logits, labels):
    losses = F.cross_entropy(logits, labels, reduction="none")
    return (1 - (-losses).exp()) ** 2 * losses


def next_token(logits, ids):
    return F.cross_entropy(
        logits[:, :-1].mT, ids[:, 1:], reduction="none", label_smoothing=0.1
    ).mean(1)


def of_two(output, target):
    (logits, first), (labels, wanted) = output, target
    return (
        focal(logits, labels)
        + F.smooth_l1_loss(first, wanted, reduction="none").mean(1)
        + F.mse_loss(first, wanted, reduction="none").sum(1)
        + F.binary_cross_entropy_with_logits(first, wanted.sigmoid(), reduction="none").mean(1)
        + F.kl_div(first.log_softmax(1), wanted.softmax(1), reduction="none").sum(1)
        + (F.one_hot(labels, 11) * logits).sum(1)
        + F.cross_entropy(first, wanted.softmax(1), reduction="none")
        + F.cosine_similarity(first, wanted)
    )


def drawn(high, *shape):
    return torch.randint(high, (SAMPLES, *shape), generator=torch.Generator().manual_seed(high))


def with_holes(labels, index=-100):
    return labels.masked_fill(torch.arange(labels.numel()).view(labels.shape) % 3 == 0, index)


NOISE = torch.randn(SAMPLES, WIDTH, TOKENS, 1, generator=torch.Generator().manual_seed(0))
IDS, WIDE_IDS, LABELS = drawn(11, TOKENS), drawn(4099, TOKENS), drawn(11)
SHOWN = torch.arange(TOKENS) <= drawn(TOKENS, 1)
WEIGHTS = torch.linspace(0.5, 2, 11)
CASES = {
    "focal": (Net(pooled), IDS, LABELS, {"loss": focal}),
    "several": (Net(masked), (IDS, SHOWN, NOISE), (LABELS, NOISE[:, :, 0, 0]), {"loss": of_two}),
    "ignored": (Net(pooled), IDS, with_holes(LABELS), {}),
    "weighted": (
        Net(pooled),
        IDS,
        with_holes(LABELS, 3),
        {"ignore_index": 3, "class_weights": WEIGHTS, "smoothing": 0.2},
    ),
    "each place": (Net(classes_second), IDS, with_holes(IDS), {"class_weights": WEIGHTS}),
    "wide": (Net(pooled, 4099), WIDE_IDS, with_holes(drawn(4099)), {}),
    "wide and tied": (Net(classes_second, 4099, True), WIDE_IDS, with_holes(WIDE_IDS), {}),
    "next token": (Net(by_token, 4099, True), WIDE_IDS, WIDE_IDS, {"loss": next_token}),
}


def session_of(name, **flags):
    module, inputs, target, own = CASES[name]
    given = {"batch_size": SAMPLES, "grain": 2, "device": "cpu", **own, **flags}
    return isotrain.Session.from_torch(module, inputs, example_target=target, **given)


def in_float64(given):
    if isinstance(given, tuple):
        return tuple(map(in_float64, given))
    return given.double() if given.is_floating_point() else given


@pytest.mark.parametrize("name", CASES)
def test_its_steps_are_pytorchs(name):
    module, inputs, target, own = CASES[name]
    session, model = session_of(name), copy.deepcopy(module).double()
    arguments = in_float64(inputs if isinstance(inputs, tuple) else (inputs,))
    ours, theirs = session.predict(inputs), model(*arguments)
    assert max(map(distance, ours, theirs)) < 1e-5 and len(ours) == len(theirs)
    for rate in RATES:
        output = model(*arguments)
        if "loss" in own:
            loss = own["loss"](output, in_float64(target)).mean()
        else:
            weights = in_float64(own["class_weights"]) if "class_weights" in own else None
            loss = F.cross_entropy(
                output,
                target,
                weights,
                ignore_index=own.get("ignore_index", -100),
                label_smoothing=own.get("smoothing", 0),
            )
        model.zero_grad()
        loss.backward()
        torch.optim.SGD(model.parameters(), rate).step()
        report = session.step(inputs, target, lr=rate)
        assert distance(report.loss, loss) < 1e-5
        if "loss" not in own and target.ndim == 1:
            counted = target != own.get("ignore_index", -100)
            assert report.correct == ((output.argmax(1) == target) & counted).sum()
        for key, each in model.named_parameters():
            assert distance(session.gradient(key), each.grad) < 1e-4, key


def logged(session, name, rates=RATES):
    _, inputs, target, _ = CASES[name]
    reports = [session.step(inputs, target, lr=rate) for rate in rates]
    session.write_log("log.h5")
    return reports, isotrain.read_log("log.h5").train["input_digest"].tolist()


@pytest.mark.parametrize("name", CASES)
def test_no_layout_or_device_changes_a_bit(name, stand_in):
    one = logged(session_of(name), name)
    for flags in LAYOUTS:
        assert logged(session_of(name, **flags), name) == one


@pytest.mark.parametrize("name", ["several", "next token"])
def test_bf16_keeps_integers_and_the_loss_wide(name):
    exact, narrow = (logged(session_of(name, precision=each), name) for each in ("fp32", "bf16"))
    assert narrow[0][0].loss == pytest.approx(exact[0][0].loss, rel=0.01)
    assert logged(session_of(name, precision="bf16", **LAYOUTS[0]), name) == narrow


def test_rates_are_logged_and_a_checkpoint_loads_whatever_they_were():
    whole, first, second = (
        session_of("focal", opt="adamw", **each) for each in ({}, {}, LAYOUTS[0])
    )
    logged(first, "focal", RATES[:2])
    first.save_checkpoint("saved.h5")
    second.load_checkpoint("saved.h5")
    assert (
        logged(second, "focal", [RATES[2], None])[0]
        == logged(whole, "focal", [*RATES, None])[0][2:]
    )
    assert isotrain.read_log("log.h5").train["lr"][:3].tolist() == RATES
    with pytest.raises(isotrain.InputError, match="learning rate is -1"):
        whole.step(IDS, LABELS, lr=-1)


def test_a_loss_is_exported_and_simulated(run):
    module, inputs, target, own = CASES["several"]
    isotrain.export_model(module, inputs, "model", example_target=target, **own)
    stored = isotrain.Session("model", batch_size=SAMPLES, grain=2, device="cpu")
    assert logged(stored, "several") == logged(session_of("several"), "several")
    assert isotrain.simulate(model="model", cluster="dgx-h100", batch_size=256, search=True)["fits"]
    assert "warning" not in run("iso-sim", "--model=model", "--cluster=dgx-h100", warnings=True)
    with pytest.raises(isotrain.InputError, match="train it in a Session"):
        isotrain.train(model="model", data="synthetic")


def test_no_rank_holds_all_logits():
    module, ids = Net(by_token, 2**15 + 1, True), torch.zeros(2, 512, dtype=torch.int64)
    isotrain.export_model(module.to("meta"), ids, "model", loss=next_token, example_target=ids)
    job = {"model": "model", "cluster": "dgx-h100", "batch_size": 64, "grain": 64, "max_tp": 8}
    one, eight = (
        isotrain.simulate(**job, layout=f"dp=1,tp={tp}")["stages"][0]["activation_bytes"]
        for tp in (1, 8)
    )
    assert eight < one / 7.5


def test_each_sample_draws_its_own_numbers_in_any_layout():
    def noisy(m, ids):
        x = m.features(ids)
        if m.training:
            x = F.dropout1d(x, 0.2) + torch.randn_like(x) * torch.bernoulli(x.sigmoid())
        draws = (
            torch.rand(len(x), 500),
            torch.randn(len(x), 500),
            torch.randint(2, 5, (len(x), 500)),
        )
        return m.head(x.mean(1)), *draws

    def run(**flags):
        loss = {"loss": lambda output, labels: focal(output[0], labels), "example_target": LABELS}
        session = isotrain.Session.from_torch(
            Net(noisy), IDS, batch_size=8, grain=2, lr=0, **loss, **flags
        )
        return [session.step(IDS, LABELS) for _ in range(2)], session.predict(IDS)

    steps, (logits, uniform, normal, integers) = run()
    assert steps[0].loss != steps[1].loss and steps == run(**LAYOUTS[0])[0] != run(seed=5)[0]
    assert distance(logits, pooled(Net(noisy), IDS)) < 1e-6
    assert np.allclose([uniform.mean(), normal.mean(), normal.std()], [0.5, 0, 1], atol=0.05)
    assert set(integers.flat) == {2, 3, 4} and not np.array_equal(uniform[0], uniform[1])


def test_a_loss_may_read_the_weights_and_leaves_alone_what_it_does_not_score():
    module = Net(lambda m, ids: (m.features(ids), pooled(m, ids)))

    def loss(output, _):
        return output[0].square().mean((1, 2)) + module.last.weight.square().sum()

    session = isotrain.Session.from_torch(module, IDS, loss=loss, batch_size=8, weight_decay=1)
    session.step(IDS)
    loss(module(IDS), None).mean().backward()
    assert distance(session.gradient("last.weight"), module.last.weight.grad) < 1e-5
    assert np.array_equal(session.weight("head.weight"), module.head.weight.detach())


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, gradient: -gradient)


SCALE = torch.ones((), requires_grad=True)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda x, _: F.cross_entropy(x @ x.T, torch.arange(len(x)), reduction="none"), "CLIP"),
        (lambda x, y: focal(x - x.mean(0), y), "mixes the samples"),
        (F.cross_entropy, 'reduction="none"'),
        (lambda x, y: focal(x, y) / len(x), "size of its batch"),
        (lambda x, y: focal(Reversal.apply(x), y), "not the derivative"),
        (lambda x, y: focal(x * SCALE, y), "parameter of its own"),
    ],
)
def test_a_loss_is_refused(loss, message):
    with pytest.raises(isotrain.InputError, match=re.escape(message)):
        isotrain.Session.from_torch(Net(pooled), IDS, loss=loss, example_target=LABELS)


def test_bad_batches_are_refused_and_change_nothing():
    session, plain = session_of("several"), session_of("ignored")
    _, inputs, target, _ = CASES["several"]
    for call, message in [
        (lambda: session.step(IDS, target), "a tuple of 3"),
        (lambda: session.step(inputs), "takes a target"),
        (
            lambda: session.step((IDS + 1, SHOWN, NOISE), target),
            "have 11, and must be from 0 to 10",
        ),
        (lambda: session.predict((IDS - 1, SHOWN, NOISE)), "have -1"),
        (lambda: session.step((IDS.float(), SHOWN, NOISE), target), "must be integers"),
        (lambda: session.step((IDS, SHOWN[:4], NOISE), target), "place 1"),
        (lambda: session.step(inputs, (LABELS + 11, target[1])), "from 0 to 10"),
        (lambda: plain.step(IDS, torch.full((8,), -100)), "all labels of the batch are ignored"),
        (lambda: plain.step(IDS, LABELS - 11), "not among the model's classes"),
        (lambda: session_of("ignored", class_weights=[1, 2]), "class_weights must be"),
        (lambda: session_of("focal", ignore_index=0), "are for"),
    ]:
        with pytest.raises(isotrain.InputError, match=message):
            call()
    assert session.steps == plain.steps == 0


@pytest.mark.parametrize("words", [11, 4099])
def test_a_computed_index_out_of_range_fails_the_step(words):
    module = Net(lambda m, ids: pooled(m, ids * 2), words, tied=True)
    session = isotrain.Session.from_torch(module, IDS // 2, batch_size=SAMPLES)
    before = session.state_dict()
    with pytest.raises(isotrain.RunError, match="an index"):
        session.step(IDS + words // 2, LABELS)
    with pytest.raises(isotrain.RunError, match="an index"):
        session.predict(IDS + words // 2)
    torch.testing.assert_close(session.state_dict(), before, rtol=0, atol=0)
