"""The model rebuilt in float with the reference's weights.

This exact twin gives the reference's results under the model's keys, so each source of error is a
small alteration of it.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product, starmap

import numpy as np

from tensorlab._analysis.compare.alignment import Alignment
from tensorlab._analysis.compare.dumps import aligned as in_shape_of
from tensorlab._analysis.compare.topology import Topology
from tensorlab._analysis.diagnose.sources import Source, ends_of, find_sources, together
from tensorlab._analysis.diagnose.wording import shortened
from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import FLOAT32
from tensorlab._core.graph import Graph, Key, Operator
from tensorlab._core.quantization import Quantization, accumulator_scale
from tensorlab._formats.constants import load
from tensorlab._formats.grids import CONVERSIONS, grid_of
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._numerics.error import error_sums
from tensorlab._ops.inference import role_of
from tensorlab._ops.operators import fused_activation, rule_of
from tensorlab._passes.dequantize import Widening
from tensorlab._passes.editor import Editor
from tensorlab._passes.inheriting import inherit
from tensorlab._passes.integer.restoring import restore_weights
from tensorlab._passes.integer.state import state_tensors
from tensorlab._passes.integer.visible import CLAMPS
from tensorlab._runtime.frames import Sample, frame_of, state_positions
from tensorlab._runtime.simulation import round_activations
from tensorlab._targets import Target


class Twin:
    """`graph` is the exact twin. With all `sources` applied, it computes what the model should."""

    def __init__(self, aligned: Alignment, target: Target, sample: Sample) -> None:
        reference, model = aligned.a.entry, aligned.b.entry
        assert reference and model
        self.reference, self.model, self.entry = reference.graph, model.graph, model
        self.signature, self.target = aligned.b.signature, target
        self._topologies = [Topology(subgraph) for subgraph in self.model.subgraphs]
        pairs = aligned.matching.pairs
        self.originals = {self.root(p.b): p.a for p in pairs} | {p.b: p.a for p in pairs}
        """The reference's key for each of the model's that has one."""
        self.inherited = inherit(self.reference)[1]
        """The grids to which the reference itself rounds."""
        self._units = aligned.units
        self.graph = _without_grids(self.model)
        self.exact: dict[Key, TensorData] = {}
        """The reference's values of the constants that differ, in the model's units."""
        self.errors: dict[Key, float] = {}
        """How much they differ, as noise relative to the signal."""
        weights = dict(self._differing_constants(aligned))
        self._make_exact()
        self.states = self._states(sample)
        """On a stream, each tensor that reads a state, with one that writes it."""
        ends = [(a[1], b[1]) for r, w in self.states for a in self.forms(r) for b in self.forms(w)]
        self.sources = find_sources(model, target, weights, ends)
        self._keep_the_references_grids()

    def accept(self, sources: list[Source]) -> None:
        """Take the model's values of some constants for the right ones."""
        for source in sources:
            self.exact |= source.weights
            self.sources.remove(source)
        self._make_exact()

    def root(self, key: Key) -> Key:
        """The tensor that this one is a conversion of, or else itself."""
        return key[0], self._topologies[key[0]].root(key[1])

    def forms(self, key: Key) -> list[Key]:
        """A tensor in all the types that the model has it in."""
        number, root = self.root(key)
        return [(number, i) for i in (root, *self._topologies[number].conversions(root))]

    def maker(self, key: Key) -> Operator | None:
        subgraph = self.model.subgraphs[key[0]]
        at = subgraph.producers.get(key[1])
        return None if at is None else subgraph.operators[at]

    def last_step(self, key: Key) -> Operator | None:
        """The operator that computes a tensor's values, before any change of type or shape."""
        op = self.maker(key)
        while op and op.type in (*CONVERSIONS, "RESHAPE", "SQUEEZE", "EXPAND_DIMS"):
            op = self.maker((key[0], op.inputs[0]))
        return op

    def readers(self, keys: list[Key]) -> list[Operator]:
        """The layers that read any of these tensors, in any type, and do not write another."""
        roots = dict.fromkeys(map(self.root, keys))
        uses = ((n, use) for n, i in roots for use in self._topologies[n].readers.get(i, ()))
        found = (v.op for n, (v, _) in uses if not any((n, i) in roots for i in v.op.outputs))
        return list(dict.fromkeys(found))

    def unmatched_weights(self) -> list[Key]:
        """Those that stay rounded in the twin, as the reference has nothing like them."""
        keys = (key for key, tensor in self.model.constants() if tensor.dtype != FLOAT32)
        return [k for k in keys if k not in self.originals and role_of(self.model, k) == "weight"]

    def is_rescaled(self, key: Key) -> bool:
        return key in self._units.rescalings

    def title(self, key: Key) -> str:
        """A tensor's name for a sentence."""
        name = self.model.tensor(key).name
        short = shortened(name)
        return repr(name) if name and short == name else f"{short!r} (id {key[1]})"

    def _keep_the_references_grids(self) -> None:
        """Where the reference rounds alike, as after training for it, that is no error."""
        inherited = self.inherited

        def is_theirs(key: Key, grid: TensorGrid) -> bool:
            original = self.originals.get(key)
            ends = original and inherited.ranges.get(inherited.moved.get(original, original))
            return bool(ends and np.allclose(ends[:2], ends_of(grid), 0, grid.scale / 2))

        shared = [
            s for s in self.sources if not s.weights and all(starmap(is_theirs, s.grids.items()))
        ]
        self.sources = [source for source in self.sources if source not in shared]
        editor = Editor(self.graph, self.entry.subgraph)
        round_activations(editor, {key[1]: grid for key, grid in together(shared).grids.items()})
        self.graph = editor.finish()

    def _states(self, sample: Sample) -> list[tuple[Key, Key]]:
        entry, number = self.entry, self.entry.subgraph
        fed_back = [(entry.inputs[fed][1], at) for fed, at in state_positions(entry, sample)]
        found = state_tensors(Editor(self.model, number), fed_back) if frame_of(sample) else []
        return [((number, r), (number, w)) for ends in found for r, w in product(*ends)]

    def _differing_constants(self, aligned: Alignment) -> Iterator[tuple[Key, TensorData]]:
        elsewhere = {each.subgraph for each in self.model.signatures} - {self.entry.subgraph}
        for original, key, _ in aligned.stored:
            tensor = self.graph.tensor(key)
            if key[0] in elsewhere or tensor.dtype != FLOAT32 or not tensor.is_constant:
                continue
            own, theirs = _as_kernels_read(self.model, key), load(self.reference, original)
            if not own.quantization and own.dtype.kind == "int":  # a bias without a scale
                own = load(self.graph, key)
            exact = in_shape_of(theirs.dequantized(np.float32), own)
            if exact is None or not own.count:
                continue
            exact = self._units.forward(key, exact)
            found = error_sums(own, exact).metrics()
            if found["max_error"] or found["skipped"]:
                self.exact[key], self.errors[key] = exact, 10 ** min(-found["sqnr"] / 10, 30)
                yield key, own

    def _make_exact(self) -> None:
        for number in range(len(self.graph.subgraphs)):
            editor = Editor(self.graph, number)
            for key, data in self.exact.items():
                if key[0] == number:
                    editor.store(key[1], data.dequantized(np.float32))
            for node in editor.nodes():
                if clamp := self._implied_clamp(number, node.op):
                    editor.set_options(node, fused_activation_function=clamp)
            self.graph = editor.finish()

    def _implied_clamp(self, number: int, op: Operator) -> str | None:
        """The reference's RELU, where the model leaves that work to a grid that starts at zero."""
        if len(op.outputs) != 1 or (op.options or {}).get("fused_activation_function") != "NONE":
            return None
        original, grid = (
            self.originals.get(key := (number, op.outputs[0])),
            grid_of(self.model, key),
        )
        subgraph = self.reference.subgraphs[original[0]] if original else None
        if not (original and subgraph and grid and original[1] in subgraph.producers):
            return None
        maker = subgraph.operators[subgraph.producers[original[1]]]
        clamp = maker.type if maker.type in CLAMPS else fused_activation(maker)
        if clamp not in CLAMPS or grid.granularity != "tensor":
            return None
        lowest = (self.model.tensor(key).dtype.limits[0] - int(grid.zero_point)) * float(grid.scale)
        return clamp if lowest >= CLAMPS[clamp][0] - float(grid.scale) else None


def _without_grids(model: Graph) -> Graph:
    """In float, with every tensor kept: even a conversion's result can have a grid of its own."""
    numbers = range(len(model.subgraphs))
    result = restored = restore_weights(model, numbers)[0]
    for number in numbers:
        widening = Widening(editor := Editor(restored, number))
        for node in widening.conversions:
            widening.copy(node)
        result = editor.finish(result)
    return result


def _as_kernels_read(model: Graph, key: Key) -> TensorData:
    """An integer kernel takes a bias to be in units of its sums, whatever scale it claims."""
    data, subgraph = load(model, key), model.subgraphs[key[0]]
    for at, position in subgraph.uses.get(key[1], []) if data.dtype.kind == "int" else []:
        op = subgraph.operators[at]
        if (affine := rule_of(op).affine) and position == affine[2] and len(data.shape) == 1:
            x, weight = (grid_of(model, (key[0], op.inputs[place])) for place in affine[:2])
            if x and weight and x.scale.size == 1 and weight.scale.size in (1, data.count):
                unit = np.broadcast_to(accumulator_scale(x.scale, weight.scale), data.shape)
                return replace(data, quantization=Quantization(unit, axis=0))
    return data
