"""Fitting the layers of a full-integer model in order, each on the codes that now reach it.

So a layer makes up for the errors of all before it, as far as a linear map can.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorlab._compute.progress import track
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DTYPES, Array
from tensorlab._core.graph import ABSENT
from tensorlab._core.quantization import Quantization, accumulator_scale
from tensorlab._core.storage import ArrayValues
from tensorlab._formats.grids import grid_of
from tensorlab._numerics.arithmetic import bias_codes, code_limits
from tensorlab._numerics.regression import CodeRange, Examples, LayerFit
from tensorlab._numerics.windows import PatchLayer
from tensorlab._ops.operators import rule_of
from tensorlab._optimize.repair.candidate import Candidate, Recipe
from tensorlab._optimize.repair.frontier import Frontier
from tensorlab._optimize.repair.search import Search
from tensorlab._optimize.repair.targets import Targets
from tensorlab._passes.editor import Editor, Layer


class Method(NamedTuple):
    """Each corrects the biases last."""

    rounds: bool = False
    refits: bool = False


METHODS = {
    "bias correction": Method(),
    "gptq": Method(rounds=True),
    "refit": Method(rounds=True, refits=True),
}


def fit_layers(
    search: Search, recipe: Recipe, methods: Iterable[str] = METHODS, note: str = ""
) -> list[str]:
    """Try methods on what the recipe gives, and return those kept. `note` ends the note of each."""
    with Targets(recipe) as targets:

        def fitted(method: Method) -> Candidate | None:
            if not targets.held:
                samples = search.in_time(track(search.learning, "Observing layers"))
                targets.gather(samples, len(search.learning), search.judge.weights)
            return _Sweep(search, recipe.build(note), targets, method).run()

        return [name for name in methods if search.attempt(name, partial(fitted, METHODS[name]))]


class _Sweep:
    def __init__(self, search: Search, start: Candidate, targets: Targets, method: Method) -> None:
        self._search, self._start, self._targets, self._method = search, start, targets, method
        self._editor = Editor(start.graph)
        self._owners = Counter(tensor.data for _, tensor in start.graph.constants())
        self._adds_biases = self._has_room_for_biases()

    def run(self) -> Candidate | None:
        editor, search, count = self._editor, self._search, 0
        with Frontier(editor, search.learning) as frontier:
            for at, layer in track(self._layers(editor), "Fitting layers"):
                count += self._fit(layer, search.in_time(frontier.values(layer.operands[0], at)))
        if not count:
            return None
        editor.drop_unread_constants()
        changes = [*self._start.changes, *editor.changes]
        note = f"{count} layers fitted{self._start.note}"
        return replace(self._start, graph=editor.finish(), changes=changes, note=note)

    def _layers(self, editor: Editor) -> list[tuple[int, Layer]]:
        """The integer layers that the outputs depend on, with their positions."""
        return [
            (at, Layer(node, *affine))
            for at, node in enumerate(editor.nodes())
            if (affine := rule_of(node.op).affine)
            and node.op.outputs[0] in self._targets.held
            and not editor.is_float(node.op.inputs[affine[0]])
        ]

    def _has_room_for_biases(self) -> bool:
        trial = Editor(self._start.graph)
        for _, layer in self._layers(trial):
            if layer.operands[2] == ABSENT:
                outputs = trial.shape(layer.operands[1])[layer.weight_axis("O")]
                self._set_bias(trial, layer, np.zeros(outputs))
        return not trial.changes or self._search.admits(trial.finish())

    def _fit(self, layer: Layer, inputs: Iterable[Array]) -> bool:
        editor, (_, weight, bias) = self._editor, layer.operands
        # A weight that other layers share would have to be stored again for each.
        is_own = editor.sole_reader(weight) and self._owners[editor.tensors[weight].data] == 1
        rounds, has_bias = self._method.rounds and is_own, bias != ABSENT or self._adds_biases
        if not (rounds or has_bias):
            return False
        form, examples = self._examples(layer, inputs)
        if not all(np.isfinite(part.sum()) for part in examples):
            return False
        fit = LayerFit(examples, has_bias)
        if rounds:
            self._round_weight(layer, form, fit)
        if has_bias:
            self._set_bias(editor, layer, fit.bias(form.matrices(editor.data(weight).real())))
        return True

    def _input_grid(self, layer: Layer) -> Quantization:
        grid = grid_of(self._start.graph, (0, layer.operands[0]))
        assert grid
        return grid

    def _examples(self, layer: Layer, inputs: Iterable[Array]) -> tuple[PatchLayer, Examples]:
        op, weight, grid = layer.node.op, layer.operands[1], self._input_grid(layer)
        wanted, patches = list(self._targets.read(op.outputs[0])), []
        for codes, part in zip(inputs, wanted, strict=True):
            form = PatchLayer(op, self._editor.shape(weight), codes.shape, part.shape)
            patches.append(form.patches(codes, part.positions, grid.zero_point.item()))
        reals = form.columns(np.concatenate(patches))
        reals -= grid.zero_point.item()
        reals *= grid.scale
        targets = np.concatenate([part.targets for part in wanted], 2)
        return form, Examples(reals, targets, np.concatenate([p.importance for p in wanted], 2))

    def _round_weight(self, layer: Layer, form: PatchLayer, fit: LayerFit) -> None:
        old = self._editor.data(layer.operands[1])
        q = old.quantization
        assert q
        weight = form.matrices(self._targets.layers[layer.node.op.outputs[0]].weight)
        if self._method.refits:
            weight = fit.refit(weight)
        shape = (1, 1, 1) if q.axis is None else (form.groups, -1, 1)
        room = np.abs(fit.bias(weight)) / self._input_grid(layer).scale / self._bias_limit(layer)
        finest = np.maximum(q.scale / 4, room.max() if q.axis is None else room).reshape(shape)
        limits = code_limits(old.dtype, narrow=old.dtype.limits[0] < 0)
        zero_point = q.zero_point.reshape(shape).astype(np.float32)
        codes, scale = fit.round(weight, CodeRange(zero_point, limits, finest))
        q = Quantization(scale.reshape(q.scale.shape), zero_point=q.zero_point, axis=q.axis)
        values = ArrayValues(form.weight(codes).astype(old.dtype.numpy))
        self._editor.store(layer.operands[1], replace(old, values=values, quantization=q))
        action = "refitted" if self._method.refits else "compensated"
        reason = "rounded by gptq, on the inputs that the quantized model gives it"
        self._editor.report(layer.operands[1], action, reason)

    def _set_bias(self, editor: Editor, layer: Layer, values: Array) -> None:
        source, weight, bias = layer.operands
        q = editor.data(weight).quantization
        assert q
        scale = accumulator_scale(self._input_grid(layer).scale, q.scale).astype(np.float32)
        limit = self._bias_limit(layer)
        codes = bias_codes(values, scale, self._search.target.arithmetic).clip(-limit, limit)
        dtype = DTYPES["int32" if editor.tensors[source].dtype.bits == 8 else "int64"]
        quantization = Quantization(scale, axis=None if q.axis is None else 0)
        data = TensorData.of(codes, dtype=dtype, quantization=quantization)
        name = f"{editor.name(layer.node.op.outputs[0])}/bias" * (bias == ABSENT)
        action = "inserted" if bias == ABSENT else "corrected"
        reason = "it takes out the mean error of each channel"
        editor.set_constant(layer.node, layer.bias_at, data, action, reason, name)

    def _bias_limit(self, layer: Layer) -> float:
        activations = self._editor.tensors[layer.operands[0]].dtype
        return float(2 ** self._search.target.bias_bits[activations.name])
