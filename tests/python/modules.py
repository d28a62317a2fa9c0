"""Small modules that use every operator between them, but for losses and random numbers."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

aten = torch.ops.aten


class Net(nn.Module):
    """A function of its parts."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def weight(*shape):
    return nn.Parameter(torch.randn(shape) * 0.5)


def around(*middle, channels=16):
    """Layers between a convolution and a classifier."""
    stem = nn.Sequential(nn.Conv2d(3, channels, 3, padding="same"), *middle, nn.Flatten())
    return nn.Sequential(stem, nn.Linear(stem.eval()(torch.zeros(2, 3, 9, 8)).shape[1], 5)).train()


def tokens(*middle):
    return around(Net(lambda m, x: x.flatten(2).transpose(1, 2)), *middle, channels=32)


def by_hand(m, x):
    q, k, v = (layer(x).unflatten(-1, (4, 8)).transpose(1, 2) for layer in (m.q, m.k, m.v))
    return m.out((torch.softmax(q @ k.mT / 8**0.5, -1) @ v).transpose(1, 2).reshape(x.shape))


def in_shifted_windows(m, x):
    """As Swin does it, with a table of biases and a mask for each of the six windows."""
    x = x.view(-1, 9, 8, 32).roll((-1, -2), (1, 2))
    x = x.view(-1, 3, 3, 2, 4, 32).transpose(2, 3).reshape(-1, 12, 32)
    q, k, v = m.qkv(x).view(-1, 12, 3, 4, 8).permute(2, 0, 3, 1, 4)
    bias = m.table[torch.arange(12) - torch.arange(12)[:, None]].permute(2, 0, 1)
    scores = (q * 8**-0.5) @ k.mT + bias
    mask = (torch.arange(6 * 144).view(6, 1, 12, 12) % 5 == 0) * -100.0
    scores = (scores.view(-1, 6, 4, 12, 12) + mask).view(-1, 4, 12, 12)
    return m.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(-1, 72, 32))


def frozen_norm():
    norm = nn.BatchNorm2d(16).requires_grad_(False).eval()
    norm.running_var += 1
    norm.train = lambda mode=True: norm
    return norm


def shared():
    layer = nn.Conv2d(16, 16, 1)
    return around(layer, nn.Tanh(), nn.Conv2d(16, 16, 1), nn.Tanh(), layer)


def normalized():
    net = Net(lambda m, x: (x - m.mean) / m.std + torch.arange(8) * 0.1)
    net.register_buffer("mean", torch.randn(1, 3, 1, 1))
    net.register_buffer("std", torch.rand(3, 1, 1) + 1, persistent=False)
    return nn.Sequential(net, around())


ACTIVATIONS = [
    nn.ReLU(True),
    nn.ReLU6(),
    nn.GELU(),
    nn.GELU("tanh"),
    nn.SiLU(True),
    nn.Sigmoid(),
    nn.Tanh(),
]
ACTIVATIONS += [
    nn.LeakyReLU(0.2),
    nn.ELU(0.7),
    nn.Hardswish(),
    nn.Hardsigmoid(),
    nn.Hardtanh(-1, 2),
]
POOLS = [
    nn.MaxPool2d(2),
    nn.MaxPool2d(3, 2, ceil_mode=True),
    nn.AvgPool2d(3, 2, 1),
    nn.AdaptiveMaxPool2d((9, 8)),
]
POOLS += [
    nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    nn.AvgPool2d(2, 3, 1, ceil_mode=True),
]
POOLS += [nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((4, 3)), nn.AdaptiveAvgPool2d(11)]


def side_by_side(layers, gain):
    return around(
        Net(
            lambda m, x: torch.cat([each(gain * x).flatten(1) for each in m.all], 1) / gain,
            all=nn.ModuleList(layers),
        )
    )


def at_once(*functions):
    return side_by_side([Net(lambda _, x, each=each: each(x)) for each in functions], 1)


def overwrites(m, x):
    x = x * 1
    x[:, :2].mul_(2)
    x[:, 3, 1:4] = 0
    y = x.new_zeros(len(x), 17, 9, 8)
    y[:, 1:] = x
    y[:, [0, 2]] = x[:, 5:7]
    return y


def with_kernels_of_each_sample(_, x):
    kernels = x[:, :, :3, :3].reshape(-1, 1, 3, 3)
    return (
        F.conv2d(x.reshape(1, -1, 9, 8), kernels, padding=1, groups=len(kernels)).view(x.shape) / 3
    )


def by_masks(x):
    above, below = x > 0.2, x <= -0.3
    either = above.clone()
    either |= below
    either &= x != 9
    masks = [
        either,
        above ^ below,
        torch.bitwise_xor(above, torch.bitwise_or(below, torch.bitwise_and(above, either))),
    ]
    masks += [above + either, x.isnan(), x.isinf(), above.any(1, True), (x > -1).all(1, True)]
    y = x * sum(masks) / 4
    y.index_put_((below,), torch.tensor(0.5))
    y[:, 0].zero_()
    return y


def rounded(x):
    x = 3 * x.detach()
    quotients = torch.div(x, 0.7, rounding_mode="trunc") + torch.div(x, 0.7, rounding_mode="floor")
    whole = torch.zeros_like(x, dtype=torch.int64).copy_(x)
    quotients = quotients + (whole * 41.0) // 41 + (whole * 47.0 / 47).long()
    return (x.sign() + x.ceil() + x.trunc() + x.round() + quotients + x.argmin(1, True)) / 30


def scattered(x):
    places = x.argsort(1)[:, :3]
    return (
        x.scatter(1, places, 2 * x[:, :3])
        .scatter(1, places[:, :1], 1.0)
        .scatter_add(1, places // 2, x[:, 3:6])
    )


def of_weights(m, x):
    table = F.layer_norm(m.table, (8,), m.gain.exp())
    table = F.batch_norm(table[None], None, None, training=True)
    table = F.conv2d(F.adaptive_avg_pool2d(table, (7, 8)), m.kernel, padding=1)
    table = aten._adaptive_avg_pool2d(F.scaled_dot_product_attention(table, table, table), (8, 8))
    rows = torch.addmm(m.gain, torch.mm(x.reshape(-1, 8), table[0]), table[0] * 0.1)
    return F.linear(m.table, m.gain)[:, None] * 0.1 + rows.view(x.shape)


MODELS = {
    "activations": lambda: side_by_side(ACTIVATIONS, 5),
    "pools": lambda: side_by_side(POOLS, 2),
    "norms": lambda: around(
        nn.BatchNorm2d(16, affine=False), nn.GroupNorm(4, 16), frozen_norm(), nn.LayerNorm((9, 8))
    ),
    "groups": lambda: around(
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, 2, 1, groups=4),
        nn.Conv2d(16, 16, 3, groups=16),
        nn.Conv2d(16, 8, 1),
    ),
    "excitation": lambda: around(
        Net(
            lambda m, x: x * m.gate(x.mean((2, 3))).sigmoid()[..., None, None],
            gate=nn.Linear(16, 16),
        )
    ),
    "channels_last": lambda: around(
        Net(
            lambda m, x: x + (m.gamma * m.mlp(x.permute(0, 2, 3, 1))).permute(0, 3, 1, 2),
            gamma=weight(16),
            mlp=nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16)),
        )
    ),
    "reshapes": lambda: around(
        nn.PixelShuffle(2),
        nn.ChannelShuffle(2),
        Net(
            lambda m, x: (
                torch.stack([x[:, 1:, ::2].sum(-1), -(x[:, :3, 9:, 3] ** 2)], 2).repeat(1, 2, 1, 1)
                * 0.1
            )
        ),
    ),
    "gates": lambda: tokens(
        Net(
            lambda m, x: 1 - torch.mul(*(x @ m.w.T).chunk(2, -1)) + m.b,
            w=weight(12, 32),
            b=weight(72, 1),
        )
    ),
    "token_mixing": lambda: tokens(
        Net(lambda m, x: x + m.mix(m.norm(x).mT).mT, norm=nn.BatchNorm1d(72), mix=nn.Linear(72, 72))
    ),
    "attention_by_hand": lambda: tokens(
        Net(by_hand, **{name: nn.Linear(32, 32) for name in ("q", "k", "v", "out")})
    ),
    "multihead": lambda: tokens(
        Net(lambda m, x: m.heads(x, x, x)[0], heads=nn.MultiheadAttention(32, 2, batch_first=True))
    ),
    "encoder": lambda: tokens(
        Net(
            lambda m, x: m.layer(
                (torch.cat([m.token.expand(len(x), -1, -1), x], 1) + m.places).transpose(0, 1)
            )[0],
            token=weight(1, 1, 32),
            places=weight(73, 32),
            layer=nn.TransformerEncoderLayer(32, 4, 48, dropout=0),
        )
    ),
    "other_scale": lambda: tokens(
        Net(lambda m, x: F.scaled_dot_product_attention(x, x, x, scale=0.3))
    ),
    "windows": lambda: around(nn.Conv2d(16, 4, 3, dilation=2), nn.Conv2d(4, 4, (1, 3))),
    "softmax": lambda: around(nn.Softplus(), nn.Softmax(1)),
    "shared_weights": shared,
    "constants": normalized,
    "pads": lambda: at_once(
        lambda x: F.pad(x, (1, 2, 0, -1), value=0.5),
        lambda x: F.pad(x, (0, 0, 0, 0, 1, 1)),
        lambda x: F.pad(x, (2, 1, 1, 0), mode="reflect"),
        lambda x: F.pad(x, (1, 1, 1, 1), mode="circular"),
        lambda x: F.pad(x, (1, 0, 0, 2), mode="replicate"),
    ),
    "picks": lambda: at_once(
        lambda x: x.roll((2, -3), (2, 3)).flip(1),
        lambda x: x.unfold(2, 3, 2),
        lambda x: F.unfold(x, (2, 3), padding=1, stride=2),
        lambda x: F.fold(F.unfold(x, 3, padding=1, stride=2), (9, 8), 3, padding=1, stride=2),
        lambda x: x[:, torch.tensor([3, 0, 3]), :, torch.tensor([1, 1, -1])].transpose(0, 1),
        lambda x: x.index_select(3, torch.tensor([2, 2, 5])).repeat_interleave(2, 1),
        lambda x: x.tril(1),
    ),
    "resizing": lambda: at_once(
        lambda x: F.interpolate(x, scale_factor=2),
        lambda x: F.interpolate(x, (5, 11), mode="bilinear", align_corners=True),
        lambda x: F.interpolate(x, (4, 3), mode="bicubic", antialias=True),
        lambda x: F.interpolate(x.flatten(2), 20, mode="linear"),
        lambda x: F.avg_pool2d(x, (3, 2), 2, (1, 0)),
        lambda x: F.max_pool2d(x, (2, 3), (2, 1), 1, dilation=(2, 1), ceil_mode=True),
        lambda x: F.adaptive_max_pool2d(x, (2, 3)),
        lambda x: F.max_pool1d(x.flatten(2), 5),
    ),
    "convolutions": lambda: side_by_side(
        [
            nn.ConvTranspose2d(16, 4, 2, 2),
            nn.ConvTranspose2d(16, 4, (3, 2), (2, 1), 1, (1, 0), groups=2),
            nn.Conv2d(16, 32, 3, groups=16),
            nn.Sequential(nn.Unflatten(1, (4, 4)), nn.Conv3d(4, 2, (2, 3, 1), 2, 1, groups=2)),
            Net(with_kernels_of_each_sample),
            nn.Conv2d(16, 2, 2, padding="same"),
            nn.Sequential(nn.Flatten(2), nn.Conv1d(16, 3, 3, 2), nn.ConvTranspose1d(3, 2, 3, 2)),
            Net(
                lambda m, x: m.conv(x.reshape(-1, 4, 9, 8)).reshape(len(x), -1),
                conv=nn.Conv2d(4, 2, 3, 2, 1),
            ),
        ],
        1,
    ),
    "computed_weights": lambda: around(
        weight_norm(nn.Conv2d(16, 16, 3, padding=1)),
        weight_norm(nn.Conv2d(16, 16, 3, padding=1, groups=4)),
        Net(
            lambda m, x: F.linear(x, F.normalize(m.a @ m.b), m.bias.exp()) @ m.c,
            a=weight(6, 2),
            b=weight(2, 8),
            bias=weight(6),
            c=weight(6, 4),
        ),
        Net(lambda m, x: m.conv(x) * m.conv.weight.abs().mean(), conv=nn.Conv2d(16, 4, 3)),
    ),
    "statistics": lambda: at_once(
        lambda x: x / x.std((2, 3), keepdim=True) + x.amax(1, keepdim=True) - x.amin((1, 2), True),
        lambda x: F.instance_norm(x) + F.normalize(x) + x.log_softmax(2),
        lambda x: x.cumsum(3) / 4 + x.logsumexp(1, keepdim=True),
        lambda x: x.max(1).values + x.sort(1).values[:, 1] + x.topk(3, 1).values.mean(1),
        lambda x: x.gather(2, x.argsort(2, descending=True)[:, :, :2]),
        lambda x: x[torch.arange(len(x)), x.sum((2, 3)).argmax(1)],
    ),
    "functions": lambda: at_once(
        lambda x: F.mish(x) + F.selu(x) + F.softplus(x, 2, 3) + F.logsigmoid(x) + x.erf(),
        lambda x: x.abs().log1p() + x.expm1() + (x.abs() + 1) ** x + x.sin() * x.cos(),
        lambda x: (
            (x * x + 1).sqrt()
            + (x * x + 1).rsqrt()
            + (x.abs() + 1) ** 0.3
            + F.glu(x, 1).sum(1, True)
        ),
        lambda x: torch.where((x > 0.1) & ~(x >= 0.5) | (x == 9), x, x.detach().floor()),
        lambda x: (
            torch.maximum(x, -x / 2) - torch.minimum(x, x.clamp(min=x[:, :1])) + (3 * x).long() % 2
        ),
    ),
    "products": lambda: tokens(
        Net(
            lambda m, x: torch.einsum(
                "bhwc,hkc->bhwk", (x @ (x.mT @ x) / 72).view(-1, 9, 8, 32), m.table
            ),
            table=weight(9, 3, 32),
        )
    ),
    "relative_positions": lambda: tokens(
        Net(
            lambda m, x: F.scaled_dot_product_attention(
                m.queries.expand(len(x), -1, -1, -1),
                x[:, None],
                x[:, None],
                m.mlp(m.table)[torch.arange(72) // 8 - torch.arange(3)[:, None] + 2, 0],
            ),
            queries=weight(1, 1, 3, 32),
            table=weight(11, 2),
            mlp=nn.Linear(2, 1),
        )
    ),
    "shifted_windows": lambda: tokens(
        Net(in_shifted_windows, qkv=nn.Linear(32, 96), table=weight(23, 4), out=nn.Linear(32, 32))
    ),
    "same_padding": lambda: around(
        nn.ZeroPad2d((0, 1, 0, 1)),
        nn.Conv2d(16, 16, 3, 2, groups=16),
        nn.ZeroPad2d((1, 2, 1, 2)),
        nn.Conv2d(16, 8, 5, 2),
    ),
    "gathered_residual": lambda: tokens(
        nn.Linear(32, 64),
        Net(lambda m, x: m.norm(x + m.mix(x)), mix=nn.Linear(64, 64), norm=nn.LayerNorm(64)),
    ),
    "other_names": lambda: at_once(
        lambda x: (
            x.clip(-1, 1)
            + x.clamp_max(0.5)
            + aten.relu6(x)
            + x.clip(max=x[:, :1]).clamp_max(x[:, 1:2])
        ),
        lambda x: (
            (y := x * x + 1).reciprocal()
            + torch.true_divide(x, y)
            + y.log2()
            + y.log10()
            + x.exp2()
        ),
        lambda x: (
            aten._softmax(x, 1, False) + aten._safe_softmax(x, 2) + F.rms_norm(x, (8,), eps=1e-3)
        ),
        lambda x: torch.concat([x, torch.concatenate([x, x.triu()], 1)], 1),
        lambda x: aten._unsafe_index(aten.constant_pad_nd(x, [1, 1]), [None, torch.tensor([1, 4])]),
        lambda x: (
            x.var(1)
            + sum(torch.var_mean(x, 1))
            + sum(torch.std_mean(x, 1, correction=0))
            + aten.norm(x, 3, [1])
            + x.min(1).values
        ),
        lambda x: (
            F.avg_pool1d(F.adaptive_avg_pool1d(x.flatten(2), 7), 2)
            + F.adaptive_avg_pool1d(x.flatten(2), 1)
        ),
        lambda x: F.interpolate(
            F.interpolate(x, (5, 9), mode="bicubic"), 3, mode="bilinear", antialias=True
        ),
    ),
    "masks": lambda: at_once(by_masks, rounded, scattered),
    "of_weights": lambda: around(
        Net(of_weights, table=weight(9, 8), gain=weight(8), kernel=weight(1, 1, 3, 3))
    ),
    "assignments": lambda: around(Net(overwrites)),
    "momenta": lambda: around(
        nn.BatchNorm2d(16, momentum=0.01), nn.Tanh(), nn.BatchNorm2d(16, momentum=1)
    ),
    "by_mode": lambda: around(Net(lambda m, x: x if m.training else x.tanh())),
}
