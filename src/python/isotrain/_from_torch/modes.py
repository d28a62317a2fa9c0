"""Makes one graph of a module's traces in training and in eval mode."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from dataclasses import replace

from isotrain._arrays import as_array
from isotrain._core import InputError
from isotrain._from_torch.listing import WEIGHT_KEYS, ancestors, weights_of
from isotrain._from_torch.operands import Model
from isotrain._from_torch.views import Layer

SAME_IN_EVALUATION = {"copy", "drop_path", "dropout"}
"""These pass their input on."""
OF_TRAINING = {"dropout", "fixed", "momentum"}
"""Keys that evaluation ignores."""


class Formulas:
    """Says what each layer of a model computes in evaluation."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.draws: Counter[Hashable] = Counter()

    def of(self, layer: Layer) -> Hashable:
        """Without its inputs."""
        settings = []
        for key, value in sorted(layer.settings.items()):
            if key in WEIGHT_KEYS and value in self.model.constants:
                tensor = self.model.weights[value]
                value = tensor.shape if tensor.is_meta else hash(as_array(tensor).tobytes())
            if key not in OF_TRAINING:
                settings.append((key, repr(value)))
        formula = layer.op, layer.shape, tuple(settings)
        self.draws[formula] += layer.op in ("normal", "uniform")
        return formula, self.draws[formula]

    def has_weights(self, layer: Layer) -> bool:
        return bool(layer.inputs and weights_of([layer]).keys() - self.model.constants)


def merged(model: Model, trained: Layer, evaluation: Model, evaluated: Layer) -> Layer:
    """Returns a layer that is `trained` in training, and `evaluated` in evaluation. Layers with
    weights serve both, and choose their inputs by the mode."""
    formulas = Formulas(model)
    known: dict[Hashable, Layer] = {}
    first: dict[Layer, Layer] = {}  # that computes the same
    weighted: dict[Hashable, deque[Layer]] = defaultdict(deque)
    for layer in ancestors([trained]):
        formula = formulas.of(layer)
        if layer.op in SAME_IN_EVALUATION:
            first[layer] = first[layer.inputs[0]]
        elif formulas.has_weights(layer):
            weighted[formula].append(first.setdefault(layer, layer))
        else:
            first[layer] = known.setdefault((formula, *map(first.get, layer.inputs)), layer)

    def by_mode(ours: Layer, theirs: Layer) -> Layer:
        if first[ours] is theirs:
            return ours
        if ours.elements != theirs.elements:
            raise InputError(
                f"the module has other shapes in eval mode, at {ours.name}; give it the same"
            )
        theirs = model.add("rearrange", [theirs], ours.shape, shape=list(ours.shape))
        return model.add("by_mode", [ours, theirs])

    formulas = Formulas(evaluation)
    twins: dict[Layer, Layer] = {}
    latest = 0
    for layer in ancestors([evaluated]):
        formula = formulas.of(layer)
        inputs = [twins[each] for each in layer.inputs]
        if layer.op in SAME_IN_EVALUATION:
            twin = inputs[0]
        elif formulas.has_weights(layer) and weighted[formula]:
            twin = weighted[formula].popleft()
            pairs = list(zip(twin.inputs, inputs, strict=True))
            if twin.number < latest and any(first[ours] is not theirs for ours, theirs in pairs):
                raise InputError(
                    f"the module applies {twin.name} at another time in eval mode; keep the order"
                )
            latest = max(latest, twin.number)
            twin.inputs = [by_mode(*pair) for pair in pairs]
        elif (formula, *inputs) in known:
            twin = known[(formula, *inputs)]
        else:
            model.count += 1
            twin = replace(layer, inputs=inputs, number=layer.number and model.count, rearranged={})
            for name, key in weights_of([layer]).items():
                tensor = evaluation.weights[name]
                own = model.new_constant(tensor) if name in evaluation.constants else name
                model.weights[own] = tensor
                twin.settings = {**twin.settings, key: own}
        twins[layer] = twin
    return by_mode(trained, twins[evaluated])
