"""The poolings that have layers of their own."""

from types import SimpleNamespace as Arguments
from typing import Any

from isotrain._from_torch.operands import Model, is_of_samples
from isotrain._from_torch.operators import image_shape, operator
from isotrain._from_torch.reductions import mean
from isotrain._from_torch.views import SAMPLES, View, as_image

LARGEST_MAX_POOL = 16


def is_one_image_each(x: View) -> bool:
    return is_of_samples(x) and x.indices.ndim == 4 and len(x.indices) == SAMPLES


def pool(m: Model, op: str, a: Arguments, **settings: Any) -> Any:
    x = m.view(a.x)
    window = {"size": a.kernel_size, "stride": a.stride or a.kernel_size, "padding": a.padding}
    if not is_one_image_each(x) or any(len(set(sides)) > 1 for sides in window.values()):
        return NotImplemented
    square = {key: sides[0] for key, sides in window.items()}
    return as_image(
        m.add(op, [m.image(x)], image_shape(a), ceil_mode=a.ceil_mode, **square, **settings)
    )


@operator("max_pool2d")
def max_pool(m: Model, a: Arguments) -> Any:
    if set(a.dilation) != {1} or max(a.kernel_size) > LARGEST_MAX_POOL:
        return NotImplemented
    return pool(m, "max_pool", a)


@operator("adaptive_max_pool2d")
def adaptive_max_pool(m: Model, a: Arguments) -> Any:
    sides = list(zip(m.view(a.x).indices.shape[-2:], a.output_size, strict=True))
    if any(side % windows for side, windows in sides):
        return NotImplemented
    window = {
        "kernel_size": [side // windows for side, windows in sides],
        "stride": [],
        "padding": [0],
    }
    y = max_pool(m, Arguments(x=a.x, shape=a.shape, dilation=[1], ceil_mode=False, **window))
    return y if y is NotImplemented else (y, None)


@operator("avg_pool2d")
def average_pool(m: Model, a: Arguments) -> Any:
    if a.divisor_override is not None:
        return NotImplemented
    return pool(m, "average_pool", a, count_include_pad=a.count_include_pad)


@operator("adaptive_avg_pool2d", "_adaptive_avg_pool2d")
def adaptive_pool(m: Model, a: Arguments) -> Any:
    x = m.view(a.x)
    if x.indices.shape == a.shape:
        return x
    if not is_one_image_each(x):
        return NotImplemented
    return as_image(m.add("adaptive_pool", [m.image(x)], image_shape(a), size=list(a.shape[2:])))


@operator("adaptive_avg_pool1d")
def mean_of_last_axis(m: Model, a: Arguments) -> Any:
    return (
        mean(m, Arguments(x=a.x, dim=[-1], shape=a.shape)) if a.shape[-1] == 1 else NotImplemented
    )
