"""A session computes what the module computes, or refuses."""

import copy
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest

import isotrain

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

GENERATOR = torch.Generator().manual_seed(0)
X, Y = torch.randn(8, 8, generator=GENERATOR), torch.arange(8) % 4


class Net(nn.Module):
    """head(between(net, body(x)))"""

    def __init__(self, between, **parts):
        super().__init__()
        torch.manual_seed(0)
        self.between, self.body, self.head = between, nn.Linear(8, 8), nn.Linear(8, 4)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.head(self.between(self, self.body(x)))


def function(forward, backward):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(context, gradient):
            return backward(*context.saved_tensors, gradient)

    return lambda _, x: Custom.apply(x)


def under(context, compute):
    def between(net, x):
        with context():
            return compute(net, x)

    return between


def changed(net, change):
    change(net)
    return net


def counting(net, x):
    net.calls += 1
    return x * min(net.calls // 1000 + 1, 2)


def hooked(_, x):
    if x.requires_grad and not torch.compiler.is_exporting():
        x.register_hook(lambda gradient: gradient.clamp(-1, 1))
    return x


def tie(net):
    net.other.weight.data = net.body.weight.data


def tie_transposed(net):
    net.other.weight.data = net.body.weight.data.T


def normed():
    return changed(
        Net(lambda n, x: n.norm(x), norm=nn.BatchNorm1d(8)), lambda n: n.norm.running_mean.normal_()
    )


def with_other(between):
    return Net(between, other=nn.Linear(8, 8))


reverse = function(lambda x: x.view_as(x), lambda _, gradient: -gradient)
TAKEN = {
    "a backward that is the derivative": lambda: Net(
        function(torch.tanh, lambda x, g: g / torch.cosh(x) ** 2)
    ),
    "reversal by detach": lambda: Net(lambda _, x: 2 * x.detach() - x),
    "all detached": lambda: Net(lambda _, x: x.detach()),
    "no_grad on a branch": lambda: with_other(
        lambda n, x: x + under(torch.no_grad, lambda n, x: n.other(x))(n, x)
    ),
    "reentrant checkpoint": lambda: with_other(
        lambda n, x: checkpoint(n.other, x, use_reentrant=True)
    ),
    "checkpoint": lambda: with_other(lambda n, x: checkpoint(n.other, x, use_reentrant=False)),
    "autocast that is off": lambda: with_other(
        under(lambda: torch.autocast("cpu", enabled=False), lambda n, x: n.other(x))
    ),
    "eval mode": lambda: normed().eval(),
    "eval mode and frozen": lambda: changed(
        normed(), lambda n: n.norm.requires_grad_(False)
    ).eval(),
    "frozen in training": lambda: changed(normed(), lambda n: n.norm.requires_grad_(False)),
    "dropout in eval mode": lambda: Net(lambda n, x: n.drop(x), drop=nn.Dropout(0.5)).eval(),
    "a hook that only looks": lambda: changed(
        Net(lambda _, x: x), lambda n: n.body.weight.register_hook(lambda _: None)
    ),
}
REFUSED = {
    "reversal": (lambda: Net(reverse), "gradient of body"),
    "reversal before a head of zeros": (
        lambda: changed(Net(reverse), lambda n: nn.init.zeros_(n.head.weight)),
        "gradient of body",
    ),
    "straight through": (
        lambda: Net(function(lambda x: x.clamp(-1, 1), lambda _, g: g)),
        "gradient of body",
    ),
    "a hook that clips": (lambda: Net(hooked), "gradient of body"),
    "a hook on a weight": (
        lambda: changed(
            Net(lambda _, x: x), lambda n: n.head.bias.register_hook(lambda g: g * 0.5)
        ),
        "gradient of head.bias",
    ),
    "a counter": (lambda: Net(counting, calls=0), "calls changes"),
    "Python's chance": (
        lambda: Net(lambda _, x: x * 2 if random.random() < 1e-9 else x),
        "generator",
    ),
    "the batch's size": (lambda: Net(lambda _, x: x / len(x)), "size of its batch"),
    "half precision": (lambda: Net(lambda _, x: x.half().float()), "16 bits"),
    "a transposed tie": (
        lambda: changed(with_other(lambda n, x: n.other(x)), tie_transposed),
        "share memory",
    ),
}


def assert_trains_alike(net, x=X, y=Y, **flags):
    before = copy.deepcopy(net.state_dict())
    session = isotrain.Session.from_torch(net, x, batch_size=len(x), lr=0.5, **flags)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert all(each.grad is None for each in net.parameters())
    optimizer = torch.optim.SGD(net.parameters(), 0.5, **flags)
    for _ in range(2):
        session.step(x, y)
        optimizer.zero_grad()
        F.cross_entropy(net(x), y).backward()
        optimizer.step()
    torch.testing.assert_close(session.state_dict(), dict(net.state_dict()), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", TAKEN)
def test_it_trains_as_in_pytorch(name):
    assert_trains_alike(TAKEN[name](), weight_decay=0.1)


def test_weights_with_one_storage_stay_tied():
    assert_trains_alike(changed(with_other(lambda n, x: n.other(x.relu())), tie))


def test_a_mask_may_hide_nothing():
    def attend(net, x):
        heads = x.view(-1, 1, 2, 4)
        return F.scaled_dot_product_attention(
            heads, heads, heads, torch.arange(2).expand(2, 2) >= net.least
        ).flatten(1)

    assert_trains_alike(Net(attend, least=0))
    assert_trains_alike(Net(attend, least=1))


def test_autocast_leaves_the_precision_to_the_session():
    net = with_other(under(lambda: torch.autocast("cpu"), lambda n, x: n.other(x).float()))
    plain = net.head(net.other(net.body(X))).detach()
    assert np.allclose(isotrain.Session.from_torch(net, X).predict(X), plain, atol=1e-6)


@pytest.mark.parametrize("name", REFUSED)
def test_what_a_trace_loses_is_refused(name):
    make, cause = REFUSED[name]
    net = make()
    with pytest.raises(isotrain.InputError, match=cause):
        isotrain.Session.from_torch(net, X)
    assert getattr(net, "calls", 0) == 0


def test_buffers_are_loaded():
    def make(mean):
        net = Net(lambda n, x: (x - n.mean) / n.deviation)
        net.register_buffer("mean", torch.full((8,), mean))
        net.register_buffer("deviation", torch.arange(8.0) + mean)
        return net

    session, other = isotrain.Session.from_torch(make(1.0), X), make(2.0)
    session.load_state_dict(other.state_dict())
    assert np.allclose(session.predict(X), other(X).detach(), atol=1e-6)
    torch.testing.assert_close(session.state_dict(), dict(other.state_dict()))


def test_the_average_is_there_for_the_asking():
    net = Net(lambda _, x: x)
    session = isotrain.Session.from_torch(net, X, batch_size=8, model_ema_decay=0.9)
    for _ in range(3):
        session.step(X, Y)
    for average in (False, True):
        net.load_state_dict(session.state_dict(average=average))
        assert np.allclose(session.predict(X, average=average), net(X).detach(), atol=1e-6)
    assert not np.allclose(session.predict(X), session.predict(X, average=True))


def test_prices_cost_no_step():
    net, prices = nn.Linear(8, 1), 3e7 + 1e6 * X[:, :1]
    session = isotrain.Session.from_torch(net, X, batch_size=8, loss="squared_error", lr=0.1)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for _ in range(40):
        assert not session.step(X, prices).skipped
        optimizer.zero_grad()
        F.mse_loss(net(X), prices).backward()
        optimizer.step()
    torch.testing.assert_close(session.state_dict(), dict(net.state_dict()), rtol=1e-4, atol=10)


def test_what_would_be_ignored_is_an_error():
    session = isotrain.Session.from_torch(
        Net(lambda _, x: x), X, batch_size=8, sched="cosine", steps=1
    )
    with pytest.raises(AttributeError, match="lr"):
        session.lr = 0
    with pytest.raises(isotrain.InputError, match="set batch_size, or add it to other_batch_sizes"):
        session.step(X[:2], Y[:2])
    session.step(X, Y)
    with pytest.raises(isotrain.InputError, match="more steps"):
        session.step(X, Y)
    session.save_checkpoint("saved.h5")
    with pytest.raises(isotrain.InputError, match="is a checkpoint"):
        session.write_log("saved.h5")
    with pytest.raises(isotrain.InputError, match="one logit for each class"):
        isotrain.Session.from_torch(
            nn.Conv2d(3, 4, 1), torch.ones(1, 3, 2, 2), loss="soft_cross_entropy"
        )


def test_a_fork_is_told_that_it_has_no_threads():
    session = isotrain.Session.from_torch(Net(lambda _, x: x), X, batch_size=8, threads=2)
    x, y = X.numpy(), Y.numpy()
    session.step(x, y)
    if (child := os.fork()) == 0:
        try:
            session.step(x, y)
        except isotrain.InputError as error:
            del session
            os._exit(7 if "step was called after a fork" in str(error) else 1)
        os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_an_export_has_timms_preprocessing():
    net = nn.Sequential(nn.Conv2d(3, 4, 4), nn.Flatten())
    net.pretrained_cfg = {
        "mean": (0.5, 0.4, 0.3),
        "std": (0.5,) * 3,
        "crop_pct": 0.9,
        "interpolation": "bicubic",
    }
    isotrain.export_model(net, torch.ones(1, 3, 4, 4), "m", std=0.25)
    file = json.loads(Path("m/isotrain_model.json").read_text())
    assert [file[key] for key in ("mean", "std", "crop_pct", "interpolation")] == [
        [0.5, 0.4, 0.3],
        0.25,
        0.9,
        "bicubic",
    ]
