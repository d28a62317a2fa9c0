"""RMSNorm, SwiGLU, rotary embeddings and masked attention, as people write them."""

import json
from pathlib import Path

import pytest

import isotrain

torch = pytest.importorskip("torch")

from against_torch import batches, errors, fingerprint  # noqa: E402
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


def test_attention_drops_its_weights_only_in_training():
    module = Decoder("a boolean mask")
    module.mix = lambda m, q, k, v: sdpa(q, k, v, dropout_p=0.5 if m.training else 0)
    ((x, y),) = batches((8, TOKENS, 5), 7, 1)
    session = isotrain.Session.from_torch(module, x, batch_size=8, lr=0)
    logits = module.eval()(x).detach()
    assert torch.allclose(torch.from_numpy(session.predict(x)), logits, atol=1e-5)
    assert session.step(x, y).loss != session.step(x, y).loss
