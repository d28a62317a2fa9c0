"""PyTorch's operators as layers. Each function takes the arguments by their names in the
operator's schema, with `x` for the first, and `shape` for that of the result."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace as Arguments
from typing import Any, TypeAlias

import torch

from isotrain._operands import Mask, Model, Scaled, Scores, Weight
from isotrain._views import SAMPLES, Inexpressible, Layer, Rows, View, as_image, in_rows

Operator: TypeAlias = Callable[[Model, Arguments], Any]
OPERATORS: dict[str, Operator] = {}
"""By name, without the `_` of those that work in place."""

BATCH_NORM_MOMENTUM = 0.1
LARGEST_MAX_POOL = 16


def operator(*names: str) -> Callable[[Operator], Operator]:
    def register(function: Operator) -> Operator:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def require(holds: object, reason: str) -> None:
    if not holds:
        raise Inexpressible(reason)


def square(sides: list[int], what: str) -> int:
    require(len(set(sides)) == 1, f"its {what} is {tuple(sides)}, and only square ones are taken")
    return sides[0]


def image_shape(a: Arguments) -> tuple[int, int, int]:
    return a.shape[2], a.shape[3], a.shape[1]


def product(m: Model, op: str, x: Layer, shape: tuple[int, int, int], a: Arguments, **settings: Any) -> Layer:
    layer = m.add(op, [x], shape, weight=m.stored(a.weight), **settings)
    if a.bias is not None:
        layer.settings["bias"] = m.stored(a.bias)
    layer.name = layer.settings["weight"].removesuffix("weight").rstrip("._") or op
    return layer


@operator("conv2d")
def conv(m: Model, a: Arguments) -> View:
    m.stored(a.weight)
    outputs, group_channels, *kernel = a.weight.tensor.shape
    size = square(kernel, "kernel")
    require(set(a.dilation) == {1} or size == 1, "it is dilated")
    require(a.padding != "same" or size % 2, "its padding is uneven")
    padding = {"same": size // 2, "valid": 0}[a.padding] if isinstance(a.padding, str) else square(a.padding, "padding")
    require(padding < size, "its padding is not less than its kernel")
    require(a.groups == 1 or outputs == a.groups * group_channels, "it has groups, and changes the number of channels")
    width = {"outputs": outputs} if a.groups == 1 else {"group_channels": group_channels}
    x = m.image(m.view(a.x))
    return as_image(product(m, "conv", x, image_shape(a), a, size=size, stride=square(a.stride, "stride"), padding=padding, **width))


@operator("linear")
def linear(m: Model, a: Arguments) -> View:
    m.stored(a.weight)
    require(a.weight.tensor.ndim == 2, "its weight is no matrix")
    x = m.view(a.x)
    rows = Rows.of(x)
    source = m.rows(x, rows)
    return in_rows(product(m, "linear", source, (*source.shape[:2], a.shape[-1]), a, outputs=a.shape[-1]), rows)


def normalized(m: Model, op: str, x: View, weight: Any, bias: Any, /, **settings: Any) -> View:
    """Along the last axis."""
    rows = Rows.of(x)
    shape = settings.get("shape", x.places.shape[-1:])
    names = {"weight": m.stored(weight, torch.ones(shape)), "bias": m.stored(bias, torch.zeros(shape))}
    return in_rows(m.add(op, [m.rows(x, rows)], **names, **settings), rows)


@operator("batch_norm")
def batch_norm(m: Model, a: Arguments) -> View:
    require(a.running_mean is not None, "it keeps no running statistics")
    settings: dict[str, Any] = {"running_mean": m.stored(a.running_mean), "running_var": m.stored(a.running_var)}
    if a.training:
        require(math.isclose(a.momentum, BATCH_NORM_MOMENTUM), f"its momentum is {a.momentum}; set it to {BATCH_NORM_MOMENTUM}")
        m.observed.add(settings["running_mean"])
    elif m.training:
        trains = any(each is not None and each.tensor.requires_grad for each in (a.weight, a.bias))
        require(not trains, "it is in eval mode, and its weights train; call train() or requires_grad_(False) on it")
        settings["fixed"] = True
    x = m.view(a.x)
    y = normalized(m, "batch_norm", x.at(x.places.movedim(1, -1)), a.weight, a.bias, epsilon=a.eps, **settings)
    return y.at(y.places.movedim(-1, 1))


@operator("layer_norm")
def layer_norm(m: Model, a: Arguments) -> View:
    x = m.view(a.x)
    axes = len(a.normalized_shape)
    shape = {"shape": list(a.normalized_shape)} if axes > 1 else {}
    y = normalized(m, "layer_norm", x.at(x.places.flatten(-axes)), a.weight, a.bias, epsilon=a.eps, **shape)
    return y.at(y.places.reshape(a.shape))


@operator("group_norm")
def group_norm(m: Model, a: Arguments) -> View:
    """LayerNorm over each group, and then a scale and a shift for each channel."""
    x = m.view(a.x)
    groups = x.places.reshape(a.shape[0], a.num_groups, a.shape[1] // a.num_groups, -1).transpose(2, 3)
    y = normalized(m, "layer_norm", x.at(groups.flatten(2)), None, None, epsilon=a.eps)
    y = y.at(y.places.view(groups.shape).transpose(2, 3).reshape(a.shape).movedim(1, -1))
    rows = Rows.of(y)
    y = in_rows(m.rows(y, rows), rows)
    for op, weight in (("multiply", a.weight), ("add", a.bias)):
        y = y if weight is None else combined(m, op, y, weight)
    return y.at(y.places.movedim(-1, 1))


def elementwise(op: str, **arguments: str) -> Operator:
    def translate(m: Model, a: Arguments) -> View:
        settings = {key: getattr(a, name) for key, name in arguments.items() if getattr(a, name) is not None}
        require(all(map(is_number, settings.values())), "its constants are tensors")
        return m.each(op, m.view(a.x), **settings)

    return translate


OPERATORS |= {op: elementwise(op) for op in ("relu", "sigmoid", "silu", "tanh", "hardsigmoid", "hardswish")}
OPERATORS |= {
    "clamp": elementwise("clamp", min="min", max="max"),
    "clip": elementwise("clamp", min="min", max="max"),
    "clamp_min": elementwise("clamp", min="min"),
    "hardtanh": elementwise("clamp", min="min_val", max="max_val"),
    "leaky_relu": elementwise("leaky_relu", slope="negative_slope"),
    "relu6": lambda m, a: m.each("clamp", m.view(a.x), min=0, max=6),
    "gelu": lambda m, a: m.each("gelu_tanh" if a.approximate == "tanh" else "gelu", m.view(a.x)),
    "neg": lambda m, a: multiplied(m, a.x, -1),
    "mul": lambda m, a: multiplied(m, a.x, a.other),
    "square": lambda m, a: multiplied(m, a.x, a.x),
    "add": lambda m, a: added(m, a.x, multiplied(m, a.other, a.alpha)),
    "sub": lambda m, a: added(m, a.x, multiplied(m, a.other, -a.alpha)),
    "rsub": lambda m, a: added(m, a.other, multiplied(m, a.x, -a.alpha)),
}


@operator("elu")
def elu(m: Model, a: Arguments) -> View:
    require(a.scale == a.input_scale == 1, "it is scaled")
    return m.each("elu", m.view(a.x), alpha=a.alpha)


@operator("pow")
def power(m: Model, a: Arguments) -> Any:
    require(a.exponent in (2, 3), "only squares and cubes are taken")
    squared = multiplied(m, a.x, a.x)
    return squared if a.exponent == 2 else multiplied(m, squared, a.x)


@operator("div")
def divide(m: Model, a: Arguments) -> Any:
    require(getattr(a, "rounding_mode", None) is None, "it rounds")
    if is_constant(a.other):
        return multiplied(m, a.x, Weight(None, 1 / a.other.value()))
    require(is_number(a.other) and a.other != 0, "its divisor is no constant")
    return multiplied(m, a.x, 1 / a.other)


def is_number(x: Any) -> bool:
    return isinstance(x, int | float)


def is_constant(x: Any) -> bool:
    return isinstance(x, Weight) and not x.tensor.requires_grad


def last_if_simpler(x: Any, y: Any) -> tuple[Any, Any]:
    """Two operands that commute, with a number, a weight or a mask second."""
    x, y = (float(each.value()) if is_constant(each) and each.tensor.numel() == 1 else each for each in (x, y))
    return (y, x) if is_number(x) or (isinstance(x, Weight | Mask) and not is_number(y)) else (x, y)


def multiplied(m: Model, x: Any, y: Any) -> Any:
    if is_number(y) and y == 1:
        return x
    x, y = last_if_simpler(x, y)
    if isinstance(y, Mask):
        return drop_path(m, m.view(x), y)
    if not is_number(y):
        return combined(m, "multiply", m.view(x), y)
    if is_number(x):
        return x * y
    if is_constant(x):
        return Weight(None, x.value() * y)
    if isinstance(x, Scaled):
        return Scaled(x.view, x.factor * y)
    if isinstance(x, Mask) or (isinstance(x, Scores) and not x.are_probabilities):
        return replace(x, factor=x.factor * y)
    return Scaled(m.view(x), y)


def added(m: Model, x: Any, y: Any) -> View:
    x, y = last_if_simpler(x, y)
    if not is_number(y):
        return combined(m, "add", m.view(x), y)
    view, factor = unscaled(m, x)
    return view if (factor, y) == (1, 0) else m.each("affine", view, factor=factor, term=y)


def combined(m: Model, op: str, x: View, other: Any) -> View:
    """Element by element, with broadcasting."""
    y = other if isinstance(other, Weight) else m.view(other)
    first, second = torch.broadcast_tensors(x.places, y.places)
    x = x.at(first)
    if isinstance(y, Weight):
        x = m.whole(x)
        channels = x.source.shape[2]
        if y.tensor.numel() == channels and torch.equal(second, x.places % channels):
            by_channel = "shift" if op == "add" else "scale"
            return m.each(by_channel, x, weight=m.name_of(y), shape=list(y.tensor.shape) or [1])
        y = m.repeated(y, x.samples())
    else:
        y = y.at(second)
    # The later one is likelier to lie as the next layer wants it.
    leader = m.whole(max(x, y, key=lambda view: (view.is_whole, view.source.number)))
    inputs = [m.beside(leader, each) for each in (x, y)]
    return View(m.add(op, inputs), leader.places)


@operator("cat", "concat", "concatenate", "stack")
def concatenate(m: Model, a: Arguments) -> View:
    axis = a.dim % len(a.shape)
    parts = [each if isinstance(each, Weight) else m.view(each) for each in a.x]
    parts = [each.at(each.places.unsqueeze(axis)) if each.places.ndim < len(a.shape) else each for each in parts]
    first = m.view(next((each for each in parts if isinstance(each, View)), None))
    samples = first.samples().narrow(axis, 0, 1)
    views = [m.repeated(each, samples) if isinstance(each, Weight) else each for each in parts]
    # Along any other axis than the channels, those after it become part of a row.
    by_channels = axis == first.fastest_axis() or (axis == 1 and len(a.shape) == 4)
    views = [x.at(x.places.movedim(axis, -1) if by_channels else x.places.flatten(axis)) for x in views]
    rows = Rows.of(views[parts.index(first)])
    inputs = [m.rows(x, rows) for x in views]
    height, width, _ = inputs[parts.index(first)].shape
    inputs = [m.dense(each, each.places().view(SAMPLES, height, width, -1)) for each in inputs]
    y = in_rows(m.add("concatenate", inputs, (height, width, sum(each.shape[2] for each in inputs))), rows)
    return y.at(y.places.movedim(-1, axis) if by_channels else y.places.reshape(a.shape))


def pool(m: Model, op: str, a: Arguments, **settings: Any) -> View:
    size = square(a.kernel_size, "window")
    window = {"size": size, "stride": square(a.stride or [size], "stride"), "padding": square(a.padding, "padding")}
    x = m.image(m.view(a.x))
    return as_image(m.add(op, [x], image_shape(a), ceil_mode=a.ceil_mode, **window, **settings))


@operator("max_pool2d")
def max_pool(m: Model, a: Arguments) -> View:
    require(set(a.dilation) == {1}, "it is dilated")
    require(max(a.kernel_size) <= LARGEST_MAX_POOL, f"its window is over {LARGEST_MAX_POOL} pixels wide")
    return pool(m, "max_pool", a)


@operator("adaptive_max_pool2d")
def adaptive_max_pool(m: Model, a: Arguments) -> tuple[View, None]:
    sides = list(zip(m.view(a.x).places.shape[-2:], a.output_size, strict=True))
    require(all(side % windows == 0 for side, windows in sides), "its windows differ in size")
    window = {"kernel_size": [side // windows for side, windows in sides], "stride": [], "padding": [0]}
    return max_pool(m, Arguments(x=a.x, shape=a.shape, dilation=[1], ceil_mode=False, **window)), None


@operator("avg_pool2d")
def average_pool(m: Model, a: Arguments) -> View:
    require(a.divisor_override is None, "it has a divisor of its own")
    return pool(m, "average_pool", a, count_include_pad=a.count_include_pad)


@operator("adaptive_avg_pool2d")
def adaptive_pool(m: Model, a: Arguments) -> View:
    x = m.view(a.x)
    if x.places.shape == a.shape:
        return x
    return as_image(m.add("adaptive_pool", [m.image(x)], image_shape(a), size=list(a.shape[2:])))


def averaged(m: Model, x: View, axes: list[int], shape: torch.Size) -> View:
    moved = x.at(x.places.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes)))
    rows = Rows.of(moved)
    source = m.dense(x.source, rows.gather(moved.places).transpose(1, 2)[:, None], any_rows=True)
    means = m.add("adaptive_pool", [source], (1, 1, source.shape[2]))
    return View(means, rows.scatter(means.places().flatten(1)).view(shape))


def reduced_axes(a: Arguments) -> list[int]:
    require(getattr(a, "dim", None), "it mixes the samples of a batch")
    return sorted(axis % a.x.places.ndim for axis in a.dim)


@operator("mean")
def mean(m: Model, a: Arguments) -> View:
    return averaged(m, m.view(a.x), reduced_axes(a), a.shape)


@operator("sum")
def total(m: Model, a: Arguments) -> Scaled:
    return Scaled(mean(m, a), a.x.places.numel() / math.prod(a.shape))


@operator("adaptive_avg_pool1d")
def mean_of_last_axis(m: Model, a: Arguments) -> View:
    require(a.shape[-1] == 1, "it has several windows")
    return averaged(m, m.view(a.x), [-1], a.shape)


def dropped(m: Model, op: str, x: View, rate: float) -> View:
    require(m.training, "it drops in eval mode too")
    require(rate < 1, "it drops everything")
    return m.each(op, x, rate=rate) if m.drops else x


@operator("dropout")
def dropout(m: Model, a: Arguments) -> Any:
    if not a.train or a.p == 0:
        return a.x
    require(not isinstance(a.x, Scores), "it drops attention's weights; set that rate to 0")
    return dropped(m, "dropout", m.view(a.x), a.p)


@operator("empty", "new_empty")
def empty(m: Model, a: Arguments) -> Mask:
    return Mask(tuple(a.shape))


@operator("bernoulli")
def bernoulli(m: Model, a: Arguments) -> Mask:
    require(isinstance(a.x, Mask) and is_number(getattr(a, "p", None)), "it is no drop-path")
    return Mask(a.x.shape, a.p)


def drop_path(m: Model, x: View, mask: Mask) -> View:
    by_sample = mask.shape == (SAMPLES, *[1] * (x.places.ndim - 1)) and not x.samples()[0].any()
    if mask.keeps is None or not by_sample or not math.isclose(mask.keeps * mask.factor, 1):
        raise Inexpressible("its mask is not drop-path's: one draw for each sample, scaled to keep the mean")
    return dropped(m, "drop_path", x, round(1 - mask.keeps, 15))


def unscaled(m: Model, x: Any) -> tuple[View, float]:
    return (x.view, x.factor) if isinstance(x, Scaled) else (m.view(x), 1)
