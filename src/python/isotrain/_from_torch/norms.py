"""BatchNorm, LayerNorm and their kin."""

import math
from types import SimpleNamespace as Arguments
from typing import Any

import torch

from isotrain._from_torch.arithmetic import combined
from isotrain._from_torch.operands import Model, is_constant, is_of_samples
from isotrain._from_torch.operators import operator, require
from isotrain._from_torch.views import Rows, View, in_rows

USUAL_MOMENTUM = 0.1


def has_layer(m: Model, a: Arguments) -> bool:
    """Whether a norm's own layer takes these operands."""
    given = (a.weight, getattr(a, "bias", None))
    return is_of_samples(m.view(a.x)) and all(each is None or m.is_stored(each) for each in given)


def normalized(m: Model, op: str, x: View, weight: Any, bias: Any, /, **settings: Any) -> View:
    """Along the last axis."""
    rows = Rows.of(x)
    shape = settings.get("shape", x.indices.shape[-1:])
    names = {
        "weight": m.stored(weight, torch.ones(shape)),
        "bias": m.stored(bias, torch.zeros(shape)),
    }
    return in_rows(m.add(op, [m.rows(x, rows)], **names, **settings), rows)


@operator("batch_norm")
def batch_norm(m: Model, a: Arguments) -> Any:
    if a.running_mean is None:
        require(not is_of_samples(m.operand(a.x)), "it keeps no running statistics")
        return NotImplemented
    settings: dict[str, Any] = {
        "running_mean": m.stored(a.running_mean),
        "running_var": m.stored(a.running_var),
    }
    if a.training:
        if not math.isclose(a.momentum, USUAL_MOMENTUM):
            settings["momentum"] = a.momentum
        m.observed.add(settings["running_mean"])
    elif m.training:
        if any(each is not None and not is_constant(each) for each in (a.weight, a.bias)):
            m.held.add(settings["running_mean"])
        settings["fixed"] = True
    x = m.view(a.x)
    x = x.at(x.indices.movedim(1, -1))
    if settings["running_mean"] in m.held or not has_layer(m, a):
        y = normalized(m, "batch_norm", x, None, None, epsilon=a.eps, **settings)
        y = scaled_and_shifted(m, y, a)
    else:
        y = normalized(m, "batch_norm", x, a.weight, a.bias, epsilon=a.eps, **settings)
    return y.at(y.indices.movedim(-1, 1))


def scaled_and_shifted(m: Model, y: View, a: Arguments) -> View:
    for op, weight in (("multiply", a.weight), ("add", a.bias)):
        y = y if weight is None else combined(m, op, y, weight)
    return y


@operator("layer_norm")
def layer_norm(m: Model, a: Arguments) -> Any:
    if not has_layer(m, a):
        return NotImplemented
    x = m.view(a.x)
    axes = len(a.normalized_shape)
    shape = {"shape": list(a.normalized_shape)} if axes > 1 else {}
    y = normalized(
        m, "layer_norm", x.at(x.indices.flatten(-axes)), a.weight, a.bias, epsilon=a.eps, **shape
    )
    return y.at(y.indices.reshape(a.shape))


@operator("rms_norm")
def rms_norm(m: Model, a: Arguments) -> Any:
    if not has_layer(m, a):
        return NotImplemented
    x = m.view(a.x)
    x = x.at(x.indices.flatten(-len(a.normalized_shape)))
    rows = Rows.of(x)
    layer = m.add(
        "rms_norm",
        [m.rows(x, rows)],
        weight=m.stored(a.weight, torch.ones(a.normalized_shape)),
        shape=list(a.normalized_shape),
        epsilon=torch.finfo(torch.float32).eps if a.eps is None else a.eps,
    )
    y = in_rows(layer, rows)
    return y.at(y.indices.reshape(a.shape))


@operator("group_norm")
def group_norm(m: Model, a: Arguments) -> View:
    """LayerNorm over each group, and then a scale and a shift for each channel."""
    x = m.view(a.x)
    require(is_of_samples(x), "it normalizes weights")
    groups = x.indices.reshape(a.shape[0], a.num_groups, a.shape[1] // a.num_groups, -1).transpose(
        2, 3
    )
    y = normalized(m, "layer_norm", x.at(groups.flatten(2)), None, None, epsilon=a.eps)
    y = y.at(y.indices.view(groups.shape).transpose(2, 3).reshape(a.shape).movedim(1, -1))
    rows = Rows.of(y)
    y = scaled_and_shifted(m, in_rows(m.rows(y, rows), rows), a)
    return y.at(y.indices.movedim(-1, 1))
