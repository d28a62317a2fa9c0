"""RMSNorm, SwiGLU, rotary embeddings and masked attention, as people write them."""

import json
from pathlib import Path

import pytest

import isotrain

torch = pytest.importorskip("torch")

from against_torch import batches, distance, errors, fingerprint  # noqa: E402
from modules import Net  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

TOKENS, WIDTH, HEADS = 6, 32, 4
BAND = (torch.arange(TOKENS) - torch.arange(TOKENS)[:, None]).abs() < 3


class WrittenRmsNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def rotated(layer, x):
    first, second = x.chunk(2, -1)
    return x * layer.angles.cos() + torch.cat([-second, first], -1) * layer.angles.sin()


def written_out(layer, q, k, v):
    scores = q @ k.mT * 0.25 + layer.bias
    return scores.masked_fill(~BAND, -torch.inf).softmax(-1) @ v


sdpa = F.scaled_dot_product_attention
MIXERS = {
    "causal and rotary": lambda m, q, k, v: sdpa(rotated(m, q), rotated(m, k), v, is_causal=True),
    "a boolean mask": lambda _, q, k, v: sdpa(q, k, v, BAND),
    "a mask of infinities": lambda _, q, k, v: sdpa(q, k, v, BAND.to(q.dtype).log()),
    "a learned bias": lambda m, q, k, v: sdpa(q, k, v, m.bias),
    "written out": written_out,
    "normed heads": lambda m, q, k, v: sdpa(m.head_norm(q), k, v),
    "shared keys": lambda _, q, k, v: sdpa(q, k, v, enable_gqa=True, is_causal=True),
    "fewer queries": lambda _, q, k, v: sdpa(q[:, :, :3], k, v).repeat(1, 1, 2, 1),
}


class Decoder(nn.Module):
    def __init__(self, mixer):
        super().__init__()
        torch.manual_seed(0)
        self.mix, width = MIXERS[mixer], WIDTH // HEADS
        shared = WIDTH // 2 if mixer == "shared keys" else WIDTH
        self.stem, self.head = nn.Linear(5, WIDTH), nn.Linear(WIDTH, 7)
        self.norms = nn.ModuleList([nn.RMSNorm(WIDTH, 1e-6), WrittenRmsNorm(WIDTH)])
        self.head_norm = nn.RMSNorm(width, 1e-6)
        self.q, self.k, self.v = (nn.Linear(WIDTH, n, False) for n in (WIDTH, shared, shared))
        self.gate, self.up = nn.Linear(WIDTH, 48), nn.Linear(WIDTH, 48)
        self.out, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(48, WIDTH)
        self.bias = nn.Parameter(torch.randn(HEADS, TOKENS, TOKENS))
        self.register_buffer("angles", torch.randn(TOKENS, width // 2).repeat(1, 2))

    def forward(self, x):
        x = self.stem(x)
        normal = self.norms[0](x)
        heads = [
            each(normal).unflatten(-1, (-1, WIDTH // HEADS)).transpose(1, 2)
            for each in (self.q, self.k, self.v)
        ]
        x = x + self.out(self.mix(self, *heads).transpose(1, 2).flatten(2))
        normal = self.norms[1](x)
        return self.head((x + self.down(F.silu(self.gate(normal)) * self.up(normal))).mean(1))


@pytest.mark.parametrize("mixer", MIXERS)
def test_it_trains_as_in_pytorch_and_is_split_as_in_megatron(mixer):
    module, data = Decoder(mixer), batches((8, TOKENS, 5), 7, 3)
    found = errors(module, data, lr=0.1)
    assert max(found.values()) < 1e-5, found

    isotrain.export_model(module, data[0][0], "model")
    layers = json.loads(Path("model/isotrain_model.json").read_text())["layers"]
    assert [each["name"] for each in layers if each.get("split")] == ["q", "k", "v", "gate", "up"]
    flags = {"grain": 2, "precision": "bf16"}
    assert fingerprint("model", data, **flags) == fingerprint(
        "model", data, layout="dp=2,tp=2,pp=2,zero=3", **flags
    )
    assert isotrain.simulate(model="model", cluster="dgx-h100", batch_size=256, tp=2)["fits"]


def test_attention_drops_its_weights_only_in_training(stand_in):
    module = Decoder("a boolean mask")
    module.mix = lambda m, q, k, v: sdpa(q, k, v, dropout_p=0.5 if m.training else 0)
    ((x, y),) = batches((8, TOKENS, 5), 7, 1)
    session = isotrain.Session.from_torch(module, x, batch_size=8, lr=0)
    logits = module.eval()(x).detach()
    assert torch.allclose(torch.from_numpy(session.predict(x)), logits, atol=1e-5)
    assert session.step(x, y).loss != session.step(x, y).loss
    isotrain.export_model(module.train(), x, "model")
    one = fingerprint("model", [(x, y)], grain=2, device="cpu")
    assert fingerprint("model", [(x, y)], grain=2, device="cpu", layout="dp=2,tp=2") == one
    assert fingerprint("model", [(x, y)], grain=2, device="cuda") == one


def test_the_gradient_of_attention_has_the_masks_of_its_dropout():
    """With the identity for values, the output is the weights that are left."""
    count, rate = 70, 0.25
    torch.manual_seed(0)

    def projections(m, x):
        q, k = m.qk(x)[:, None].chunk(2, -1)
        return q, k, m.v(torch.eye(count).expand_as(x) + 0 * x)[:, None]

    module = Net(
        lambda m, x: sdpa(*projections(m, x), dropout_p=rate * m.training, is_causal=True),
        qk=nn.Linear(count, 2 * count),
        v=nn.Linear(count, count, bias=False),
    )
    nn.init.eye_(module.v.weight)
    x, target = torch.randn(1, count, count), torch.randn(1, 1, count, count)
    flags = {"batch_size": 1, "lr": 0, "example_target": target}

    def step(loss):
        session = isotrain.Session.from_torch(module, x, loss=loss, **flags)
        session.step(x, target)
        return session

    # This gradient has, for each query, the weight of each key.
    kept = step(lambda y, _: (y[:, 0] * torch.eye(count)).sum((1, 2))).gradient("v.weight") != 0
    assert kept[torch.ones(count, count).tril().bool()].mean() == pytest.approx(1 - rate, abs=0.03)
    q, k, v = projections(module, x)
    hidden = torch.full((count, count), -torch.inf).triu(1)
    weights = (q @ k.mT * count**-0.5 + hidden).softmax(-1) * torch.from_numpy(kept) / (1 - rate)
    (weights @ v * target).sum().backward()
    session = step(lambda y, t: (y * t).sum((1, 2, 3)))
    for name in ("qk.weight", "v.weight"):
        assert distance(session.gradient(name), module.get_parameter(name).grad) < 1e-5
