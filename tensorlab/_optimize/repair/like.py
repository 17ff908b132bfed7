"""`like=`: reading from a shipped model what a replacement must be, and holding results to it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tensorlab._analysis.sensitivity.metrics import OutputScore
from tensorlab._core.dtypes import FLOAT32, DType
from tensorlab._core.errors import ArgumentError, TensorlabError, collecting_warnings, warn
from tensorlab._core.graph import Graph, Key
from tensorlab._core.schemes import KINDS, Scheme
from tensorlab._formats import rescalings
from tensorlab._formats.grids import grid_of
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._ops.entry import entry_of
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._optimize.plan.sizes import file_size
from tensorlab._optimize.repair.judge import Judge
from tensorlab._optimize.repair.request import OptimizeRequest
from tensorlab._passes.compaction import compact
from tensorlab._passes.constants import Constant
from tensorlab._passes.context import EdgeGrids
from tensorlab._runtime.frames import input_ends, output_ends
from tensorlab._targets import TARGETS
from tensorlab._targets.arena import arena_bytes

_GROWTH = 1.01
_NAMES_SHARE = 0.005
"""Of the file. Names that are longer by more take most of the room that there is."""
_DECIDED = ("scheme", "activations", "input_type", "output_type")
_DESCRIPTION, _CONVERSION = "TFLITE_METADATA", "CONVERSION_METADATA"


class _End(NamedTuple):
    key: Key
    shape: tuple[int, ...]
    names: set[str]


class Shipped:
    """A quantized model, beside the float model that is to give its replacement."""

    def __init__(self, shipped: Graph, source: Graph, max_bytes: int | None) -> None:
        self.graph, self._source = shipped, source
        self._inputs, self._outputs = (_twins(w, source, shipped) for w in ("inputs", "outputs"))
        self._nbytes = (
            shipped.source.nbytes if shipped.source else file_size(shipped, shipped.format)
        )
        self._room = min(_GROWTH * self._nbytes, max_bytes or math.inf)
        self._arena = arena_bytes(compact(shipped))

    def options(self, request: OptimizeRequest) -> QuantizeOptions:
        asked = request.options
        if given := asked.given(*_DECIDED) + ["allow"] * (request.allow is not None):
            raise ArgumentError(f"like= decides {given[0]}: leave out one of the two")
        schemes = Counter(scheme for _, scheme in _weights(self.graph) if scheme)
        if not schemes:
            fault = "has only float32 weights"
            if not any(_weights(self.graph)):
                fault = "shows no weights: if Vela or the like compiled it, pass what went in"
            raise ArgumentError(f"like= takes a quantized model, and {self.graph.name} {fault}")
        scheme, activations = schemes.most_common(1)[0][0], self._activations()
        options = replace(asked, scheme=scheme, activations=activations)
        options = replace(options, overrides=self._exceptions(scheme) or None)
        if not options.is_integer:
            return replace(options, target=asked.target or self.graph.target)
        able = [name for name, target in TARGETS.items() if activations in target.weights]
        grids = ([_grid(self.graph, key) for key in keys] for keys in (self._inputs, self._outputs))
        return replace(
            options,
            target=asked.target or min(able, key=self.graph.target.__ne__, default=None),
            input_type=self._edge_type(self._inputs),
            output_type=self._edge_type(self._outputs),
            edges=EdgeGrids(*grids),
            end_types=self._end_types(),
        )

    def breaches(self, graph: Graph, nbytes: int) -> Iterator[str]:
        """Each way in which a model could not take this one's place."""
        name, entry = self.graph.name, entry_of(graph)
        ends = zip((*entry.inputs, *entry.outputs), (*self._inputs, *self._outputs), strict=True)
        for own, theirs in ends:
            if (found := _form(graph, own)) != (wanted := _form(self.graph, theirs)):
                yield f"{graph.tensor(own).name!r} is {found}, where {name} has {wanted}"
        for label in sorted(_labels(graph) - _labels(self.graph)):
            yield f"it needs {label}, which {name} lacks"
        sizes = {
            "file": (file_size(self.dressed(graph), self.graph.format), self._nbytes),
            "arena": (arena_bytes(compact(graph)), self._arena),
        }
        for what, (size, limit) in sizes.items():
            if size > _GROWTH * limit:
                yield f"its {what} takes {size:,} bytes, over 1% more than the {limit:,} of {name}"

    def dressed(self, graph: Graph) -> Graph:
        """With the shipped model's order of inputs and outputs, signature and description."""
        own, theirs = graph.subgraphs[0], self.graph.subgraphs[0]
        fed = {key[1]: index for key, index in zip(self._inputs, own.inputs, strict=True)}
        given = {key[1]: index for key, index in zip(self._outputs, own.outputs, strict=True)}
        inputs, outputs = [fed[i] for i in theirs.inputs], [given[i] for i in theirs.outputs]
        graph = graph.with_subgraph(0, replace(own, inputs=(*inputs,), outputs=(*outputs,)))
        signatures = [
            replace(
                each,
                inputs=tuple((name, fed[i]) for name, i in each.inputs if i in fed),
                outputs=tuple((name, given[i]) for name, i in each.outputs if i in given),
            )
            for each in self.graph.signatures
            if not each.subgraph
        ]
        signatures += [each for each in graph.signatures if each.subgraph]
        described = (each for each in self.graph.metadata if each.name == _DESCRIPTION)
        graph = replace(
            graph,
            signatures=tuple(signatures),
            metadata=(*_without_metadata(graph, _DESCRIPTION).metadata, *described),
            archive=self.graph.archive,
        )
        for version in self._ever_smaller(_without_slack(graph)):
            if file_size(version, self.graph.format) <= self._room:
                break
        return version

    def finish(self, graph: Graph) -> Graph:
        result, why = self.dressed(graph), f"to keep the file as small as {self.graph.name}"
        if any(each.name in result.unsaved_metadata for each in result.metadata):
            warn(
                f"saving will leave out the record of rescaled channels, {why}. Use compare and "
                "diagnose on this result: in the saved file they take those tensors for wrong"
            )
        if _name_bytes(result) < _name_bytes(graph):
            warn(f"the names of inner tensors were left out, {why}: find them by their ids")
        return result

    def warn_if_better(self, judge: Judge, best: OutputScore) -> None:
        """It may have been trained for its rounding, which no repair can match."""
        inputs, outputs = (tuple(i for _, i in keys) for keys in (self._inputs, self._outputs))
        whole = replace(self.graph.subgraphs[0], inputs=inputs, outputs=outputs)
        try:
            with collecting_warnings():
                own = judge.score(self.graph.with_subgraph(0, whole))
        except TensorlabError:  # it need not run here
            return
        if judge.loss(own) < judge.loss(best):
            warn(
                f"{self.graph.name} is still better: it gives {own.sqnr:.1f} dB on the held-out "
                f"samples, and the result {best.sqnr:.1f} dB"
            )

    def _ever_smaller(self, graph: Graph) -> Iterator[Graph]:
        """Without what no runtime reads. Names go only if the shipped file has saved on them."""
        yield graph
        yield replace(graph, unsaved_metadata=(rescalings.ENTRY,))
        if _name_bytes(self._source) - _name_bytes(self.graph) > _NAMES_SHARE * self._nbytes:
            yield (bare := self._stripped(graph))
            yield replace(bare, unsaved_metadata=(rescalings.ENTRY,))

    def _stripped(self, graph: Graph) -> Graph:
        """With no texts but those of the shipped model, and no names but those of its ends."""
        own, theirs = graph.subgraphs[0], self.graph.subgraphs[0]
        ends = zip(own.inputs + own.outputs, theirs.inputs + theirs.outputs, strict=True)
        names = {index: theirs.tensors[twin].name for index, twin in ends}
        tensors = tuple(replace(t, name=names.get(i, "")) for i, t in enumerate(own.tensors))
        graph = graph.with_subgraph(0, replace(own, tensors=tensors, name=theirs.name))
        kept = {rescalings.ENTRY, *(each.name for each in self.graph.metadata)}
        metadata = tuple(each for each in graph.metadata if each.name in kept)
        return replace(graph, metadata=metadata, description=self.graph.description)

    def _activations(self) -> str | None:
        """The type that most layers work in."""
        kinds = Counter[str | None]()
        for weight, scheme in _weights(self.graph):
            result = self.graph.tensor(weight.outputs[0]).dtype
            if result != FLOAT32:
                kinds[result.name] += 1
            elif scheme and weight.is_hybrid:
                kinds["dynamic"] += 1
        return kinds.most_common(1)[0][0] if kinds else None

    def _edge_type(self, keys: Sequence[Key]) -> str:
        types = (self.graph.tensor(key).dtype.name for key in keys if grid_of(self.graph, key))
        return next(types, "float32")

    def _end_types(self) -> dict[int, DType | None]:
        """By the float model's ids, as one file can have ends of several types."""
        own = self._source.subgraphs[0]
        grids = (_grid(self.graph, key) for key in (*self._inputs, *self._outputs))
        pairs = zip(own.inputs + own.outputs, grids, strict=True)
        return {index: grid.dtype if grid else None for index, grid in pairs}

    def _exceptions(self, usual: Scheme) -> dict[Key, Scheme | None]:
        """The weights with other schemes. Twins have one operator and shape, and come in turn."""
        twins, by_type = defaultdict(list), dict[str, Scheme | None]()
        for weight, scheme in _weights(self.graph):
            twins[_kind(weight), weight.tensor.shape].append(scheme)
            by_type.setdefault(_kind(weight), scheme)
        found = {}
        for weight, _ in _weights(self._source):
            waiting = twins[_kind(weight), weight.tensor.shape]
            found[weight.key] = waiting.pop(0) if waiting else by_type.get(_kind(weight)) or usual
        return {key: scheme for key, scheme in found.items() if scheme != usual}


def _without_slack(graph: Graph) -> Graph:
    """In a small file, the float model's numbering and its converter's notes can be 1% alone."""
    subgraphs = tuple(
        replace(each, tensors=tuple(replace(tensor, buffer=0) for tensor in each.tensors))
        for each in graph.subgraphs
    )
    kept = (each._replace(buffer=0) for each in _without_metadata(graph, _CONVERSION).metadata)
    blank: dict[str, Any] = dict.fromkeys(("buffers", "unused_buffers", "metadata_buffers"), ())
    return replace(graph, subgraphs=subgraphs, metadata=tuple(kept), **blank)


def _name_bytes(graph: Graph) -> int:
    return sum(len(tensor.name.encode(errors="replace")) for tensor in graph.subgraphs[0].tensors)


def _without_metadata(graph: Graph, name: str) -> Graph:
    return replace(graph, metadata=tuple(each for each in graph.metadata if each.name != name))


def _twins(what: str, source: Graph, shipped: Graph) -> list[Key]:
    """The shipped model's inputs or outputs in the float model's order: by name, else by shape."""
    ours, theirs = (_ends(what, graph) for graph in (source, shipped))
    shapes, offered = ([end.shape for end in ends] for ends in (ours, theirs))
    if sorted(shapes) != sorted(offered):
        raise ArgumentError(
            f"{shipped.name} is not a version of {source.name}: its {what} have the shapes "
            f"{offered}, not {shapes}"
        )
    pairs = [(a, b) for a in range(len(ours)) for b in range(len(ours)) if shapes[a] == offered[b]]
    found: dict[int, int] = {}
    for a, b in sorted(pairs, key=lambda pair: not ours[pair[0]].names & theirs[pair[1]].names):
        if a not in found and b not in found.values():
            found[a] = b
    return [theirs[found[at]].key for at in range(len(ours))]


def _ends(what: str, graph: Graph) -> list[_End]:
    entry = entry_of(graph)
    keys, ends = (entry.inputs, input_ends) if what == "inputs" else (entry.outputs, output_ends)
    pairs = zip(keys, ends(entry), strict=True)
    return [_End(key, graph.tensor(key).shape, set(end.names)) for key, end in pairs]


def _weights(graph: Graph) -> Iterator[tuple[Constant, Scheme | None]]:
    """The weights of the first subgraph in the order of use, and their schemes. None is float32."""
    constants = (Constant(graph, key) for key, _ in graph.constants() if key[0] == 0)
    weights = [each for each in constants if each.layers and not each.reluctance()]
    for weight in sorted(weights, key=lambda each: min(each.unpacking.uses)):
        dtype, q = weight.tensor.dtype, grid_of(graph, weight.key)
        if dtype.kind != "int" or q is None:
            yield (
                weight,
                None if dtype.name not in KINDS or dtype == FLOAT32 else Scheme(dtype.name),
            )
        else:
            yield weight, Scheme(dtype.name, granularity=q.granularity)


def _kind(weight: Constant) -> str:
    return weight.layers[0][0].type


def _labels(graph: Graph) -> set[str]:
    return {op.label for subgraph in graph.subgraphs for op in subgraph.operators}


def _grid(graph: Graph, key: Key) -> TensorGrid | None:
    if (q := grid_of(graph, key)) is None or q.axis is not None:
        return None
    return TensorGrid(graph.tensor(key).dtype, q.scale.item(), q.zero_point.item())


def _form(graph: Graph, key: Key) -> str:
    """Exact, so that two ends agree only if their texts do."""
    dtype, grid = graph.tensor(key).dtype, _grid(graph, key)
    return f"{dtype} with scale {grid.scale:.9g} and zero point {grid[2]}" if grid else dtype.name
