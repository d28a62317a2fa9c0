"""Holds a trace to the module that it was made of.

A trace has only the forward pass, as it went once. It lacks the backward of an autograd.Function,
hooks on gradients, and Python values that change. So both are run, with PyTorch's own kernels and
the same random draws, and what they compute is compared.
"""

from __future__ import annotations

import copy
import pickle
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from isotrain._core import InputError

# A hook that adds to a gradient shows at the first, and one that clips it at the second.
UPSTREAM_SCALES = (2.0**-6, 2.0**10)
PLAIN = (bool, int, float, str, type(None))


@dataclass
class Pass:
    output: torch.Tensor
    """All of its results, flat."""
    gradients: dict[str, torch.Tensor | None]
    buffers: dict[str, torch.Tensor]


def shapes_of(batch: Sequence[torch.Tensor]) -> str:
    return ", ".join(str(tuple(each.shape)) for each in batch)


def tensors_in(results: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(results) if torch.is_tensor(each)]


def python_values(module: torch.nn.Module) -> dict[str, Any]:
    """Those that the module's parts keep, by themselves or in small containers."""
    values = {}
    for path, part in module.named_modules():
        for name, value in vars(part).items():
            if name.startswith(("_parameters", "_buffers", "_modules")):
                continue
            leaves = tree_leaves(value) if isinstance(value, (list, tuple, dict)) else [value]
            values[f"{path}.{name}".lstrip(".")] = [x for x in leaves if isinstance(x, PLAIN)]
    return values


@contextmanager
def untouched(module: torch.nn.Module) -> Iterator[None]:
    """Undoes what calls change in the module, and in the generators of random numbers."""
    attributes = [
        (
            part,
            {k: copy.copy(v) if isinstance(v, list | dict) else v for k, v in vars(part).items()},
        )
        for part in module.modules()
    ]
    originals = [(part, dict(vars(part))) for part in module.modules()]
    tensors = [(each, each.data, each.grad) for each in (*module.parameters(), *module.buffers())]
    states = random.getstate(), np.random.get_state()
    devices = {each.device.index for each, _, _ in tensors if each.is_cuda}
    try:
        for buffer in module.buffers():
            buffer.data = buffer.data.clone()
        for part, copies in attributes:
            vars(part).update(copies)
        with torch.random.fork_rng(devices), torch.enable_grad():
            yield
    finally:
        for each, data, gradient in tensors:
            each.data, each.grad = data, gradient
        for part, original in originals:
            vars(part).clear()
            vars(part).update(original)
        random.setstate(states[0])
        np.random.set_state(states[1])


def generator_states() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def differs(ours: torch.Tensor, theirs: torch.Tensor, tolerance: float, floor: float = 0) -> bool:
    if ours.shape != theirs.shape:
        return True
    ours, theirs = (each.detach().float().nan_to_num(0, 0, 0) for each in (ours, theirs))
    return bool((ours - theirs).norm() > tolerance * theirs.norm() + floor)


def refuse(finding: str) -> InputError:
    return InputError(f"the module cannot be trained as it computes: {finding}")


class Probe:
    """Use it within `untouched`."""

    def __init__(
        self, module: torch.nn.Module, batch: Sequence[torch.Tensor], results: int = 0
    ) -> None:
        """The first input is replaced by noise, if it is of floats. Of a loss, the first `results`
        are, and have gradients too."""
        self.module = module
        self.generator = torch.Generator().manual_seed(0)
        self.batch = list(batch)
        self.results = results
        for number, each in enumerate(batch[: max(results, 1)]):
            if each.is_floating_point():
                self.batch[number] = self.noise(each)
                self.batch[number][-1:] *= 4  # beyond the bends of most functions
        self.trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        for name, parameter in self.trained.items():
            if parameter._post_accumulate_grad_hooks:
                raise refuse(f"{name} has a hook after its gradient; remove it")
            if not parameter.any():  # it would hide the gradients of all before it
                parameter.data = self.noise(parameter) / 8

    def noise(self, like: torch.Tensor) -> torch.Tensor:
        return torch.randn(like.shape, generator=self.generator, device="cpu").to(like)

    def run(
        self,
        call: Callable[..., Any],
        tensors: Mapping[str, torch.Tensor],
        scale: float,
    ) -> Pass:
        torch.manual_seed(0)
        for name in self.trained:
            tensors[name].grad = None
        leaves = {
            f"the loss's input {number + 1}": each.clone().requires_grad_(each.is_floating_point())
            for number, each in enumerate(self.batch[: self.results])
        }
        given = [*leaves.values(), *self.batch[self.results :]]
        output = torch.cat([each.flatten() for each in tensors_in(call(*map(torch.clone, given)))])
        self.generator.manual_seed(1)
        if output.requires_grad:
            output.backward(self.noise(output) * scale)
        return Pass(
            output.detach(),
            {name: tensors[name].grad for name in self.trained}
            | {name: each.grad for name, each in leaves.items()},
            {name: tensors[name].clone() for name, _ in self.module.named_buffers()},
        )

    def of_trace(self, program: ExportedProgram) -> tuple[Callable[..., Any], dict[str, Any]]:
        """A function, and the tensors that it computes with in place of the module's."""
        own = {id(p): p.detach().requires_grad_(p.requires_grad) for p in self.module.parameters()}
        own |= {id(each): each.clone() for each in self.module.buffers()}
        tensors = {name: own[id(each)] for name, each in all_tensors(self.module).items()}

        def call(*batch: torch.Tensor) -> Any:
            known, given = {**program.constants, **tensors}, iter(batch)
            specs = program.graph_signature.input_specs
            return program.graph_module(
                *(known[s.target] if s.target else next(given) for s in specs)
            )

        return call, tensors

    def compare_training(self, program: ExportedProgram) -> set[str]:
        """Returns the weights that get no gradient, which an optimizer leaves alone."""
        values: dict[str, Any] = {}
        for scale in UPSTREAM_SCALES:
            call, tensors = self.of_trace(program)
            draws = generator_states()
            theirs = self.run(self.module, all_tensors(self.module), scale)
            if draws != generator_states():
                raise refuse(
                    "it draws from Python's or NumPy's generator, and a trace keeps one draw"
                )
            earlier, values = values, python_values(self.module)
            # The first call may fill a cache.
            if changed := [key for key in earlier if repr(values.get(key)) != repr(earlier[key])]:
                raise refuse(
                    f"{changed[0]} changes from call to call, and a trace keeps one value; "
                    "make it constant"
                )
            require_same_pass(self.run(call, tensors, scale), theirs)
        return {name for name, gradient in theirs.gradients.items() if gradient is None}

    def compare_other_batch(self, program: ExportedProgram) -> None:
        """Of a trace in eval mode, where a sample's output depends on that sample alone."""
        if any(map(draws_numbers, program.graph.nodes)):
            return
        call, _ = self.of_trace(program)
        ours = tensors_in(call(*map(torch.clone, self.batch)))
        try:
            theirs = tensors_in(self.module(*(torch.cat([each, each[:1]]) for each in self.batch)))
        except (RuntimeError, ValueError) as error:
            raise refuse(f"it does not take a batch of 3: {error}") from error
        tolerance = 1e-3 if is_fp32(self.module, program) else 0.1
        for own, other in zip(ours, theirs, strict=True):
            if own.ndim and differs(own, other[: len(own)], tolerance):
                raise refuse(
                    "a sample's output depends on the size of its batch, or on earlier calls"
                )


def draws_numbers(node: torch.fx.Node) -> bool:
    """Whether it gives random numbers. Dropout and attention are tagged so in any mode."""
    name = str(node.target)
    if (
        torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ())
        or "attention" in name
    ):
        return False
    return "dropout" not in name or bool(node.args[1] and node.args[2])


def is_fp32(module: torch.nn.Module, program: ExportedProgram) -> bool:
    """Throughout, and on the CPU, where no product is done in tf32."""
    graphs = (each.graph for each in program.graph_module.modules() if hasattr(each, "graph"))
    values = (node.meta.get("val") for graph in graphs for node in graph.nodes)
    return not any(p.is_cuda for p in module.parameters()) and not any(
        torch.is_tensor(each) and each.is_floating_point() and each.itemsize < 4 for each in values
    )


def all_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {
        **dict(module.named_buffers(remove_duplicate=False)),
        **dict(module.named_parameters(remove_duplicate=False)),
    }


def require_same_pass(ours: Pass, theirs: Pass) -> None:
    # Where the forward passes round differently, a ReLU may switch.
    is_exact = torch.equal(ours.output, theirs.output) and not ours.output.is_cuda
    tolerance = 1e-3 if is_exact and ours.output.itemsize >= 4 else 0.05
    if differs(ours.output, theirs.output, tolerance):
        raise refuse("its output is not that of its trace; does a value change between calls?")
    for name, buffer in theirs.buffers.items():
        if differs(ours.buffers[name], buffer, tolerance):
            raise refuse(f"it changes the buffer {name} in a way that a trace does not keep")
    given = {name: each for name, each in theirs.gradients.items() if each is not None}
    # A gradient that should be zero is all rounding error.
    floor = (
        tolerance * 1e-2 * max((float(each.float().norm()) for each in given.values()), default=0)
    )
    for name, gradient in reversed(given.items()):
        traced = ours.gradients[name]
        if differs(
            torch.zeros_like(gradient) if traced is None else traced, gradient, tolerance, floor
        ):
            raise refuse(
                f"the gradient of {name} is not the derivative of the forward pass. An "
                "autograd.Function or a hook changes it, and a trace keeps neither; write it with "
                "detach(), as in 2 * x.detach() - x for a reversal"
            )
