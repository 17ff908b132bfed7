"""What can be done about a tensor on one target, spelt as the arguments that do it.

Arguments name the reference's tensors, as that is the model to quantize again.
"""

import math
from collections.abc import Iterable

from tensorlab._analysis.diagnose.sources import Source, ends_of
from tensorlab._analysis.diagnose.twin import Twin
from tensorlab._core.dtypes import DTYPES, FLOAT32
from tensorlab._core.graph import Key, Operator
from tensorlab._core.keys import shortest_key
from tensorlab._core.schemes import Scheme
from tensorlab._ops.inference import role_of
from tensorlab._targets import Refusal, is_quantizable
from tensorlab._targets.calls import Call

NOTHING = "Nothing is needed."
_LONGEST_NAME = 40


class Fixes:
    def __init__(self, twin: Twin) -> None:
        self._twin, self._reference, self._target = twin, twin.reference, twin.target

    def recalibrate(self, key: Key, ends: tuple[float, float]) -> str:
        """For a range that does not suit the data."""
        data = "data like this"
        if self._twin.states:
            data = "a stream like this, from tl.stream, so that the state builds up"
        pinned = self.pin(key, ends)
        return (
            f"Calibrate on {data}, or set the range: {pinned}."
            if pinned
            else f"Calibrate on {data}."
        )

    def pin(self, key: Key, ends: tuple[float, float]) -> str | None:
        original = self._twin.originals.get(key)
        if original is None or self._twin.is_rescaled(key):
            return None
        low, high = _outwards(min(ends[0], 0)), _outwards(max(ends[1], 0))
        return f"quantize(..., ranges={{{self._spelt(original)}: ({low:g}, {high:g})}})"

    def widen(self, source: Source, *, first: str = "", finest: float = math.inf) -> str:
        """More bits for some activations, which must tell `finest` from zero.

        `first` is something cheaper to try before that.
        """
        found = self._widening(source, finest)
        if first:
            return f"{first} Or {found}" if found else first
        return (
            found[0].upper() + found[1:] if found else self.optimize("searches for better ranges")
        )

    def optimize(self, repair: str) -> str:
        return f"Try optimize(data), which {repair}."

    def finer_weights(self, key: Key, layer: Operator | None, bits: int) -> str | None:
        """The arguments that give a weight more bits than `bits`; for 0, a scale per channel."""
        original = self._twin.originals.get(key)
        if original is None:
            return None
        if (activations := self._activations(key[0], layer)) is None:
            schemes = ["int8/channel" if bits < 8 else "float16", "int8/channel"][bits == 0 :]
        else:
            schemes = list(self._target.weights.get(activations, ()))
        for text in schemes:
            scheme = Scheme.parse(text)
            is_finer = DTYPES[scheme.dtype].bits > bits if bits else scheme.granularity == "channel"
            if is_finer and self._runs(original, activations, text):
                return f"quantize(..., overrides={{{self._spelt(original)}: {text!r}}})"
        return None

    def keep_float(self, key: Key) -> str | None:
        """The arguments that leave a layer, given by its output or its weight, as it is."""
        original = self._twin.originals.get(key)
        return original and f"quantize(..., overrides={{{self._spelt(original)}: None}})"

    def _activations(self, number: int, layer: Operator | None) -> str | None:
        """The type of an integer layer's results."""
        results = (
            [self._twin.model.tensor((number, i)).dtype for i in layer.outputs] if layer else []
        )
        return results[0].name if results and results[0].kind == "int" else None

    def _runs(self, weight: Key, activations: str | None, scheme: str) -> bool:
        subgraph = self._reference.subgraphs[weight[0]]
        layers = (subgraph.operators[use.operator] for use in subgraph.uses.get(weight[1], []))
        return activations is None or not any(
            isinstance(
                self._target.kernel(op, subgraph.tensors, DTYPES[activations], scheme), Refusal
            )
            for op in layers
            if op.type != "DEQUANTIZE"
        )

    def _widening(self, source: Source, finest: float) -> str | None:
        """A tensor is only wider if the operators that write it and read it are."""
        members = [*source.grids, *source.copies]
        originals = {self._twin.originals.get(self._twin.root(key)) for key in members}
        grid = next(iter(source.grids.values()))
        would_do = grid.dtype.bits < 16 and max(map(abs, ends_of(grid))) < finest * 2**15
        if not (keys := sorted(filter(None, originals))):  # a rewrite made it, so no key names it
            wider = "int16" if would_do and "int16" in self._target.weights else "float"
            return f"let the layers that need it be widened: optimize(data, allow={wider!r})."
        if not (operators := self._around(keys)):
            return None
        caveat = ""
        if would_do and self._has_int16(keys[0][0], operators):
            words, wide, edge = "give it 16 bits", "int16", "int16"
        elif self._can_be_float(keys[0][0], operators):
            words, wide, edge = "keep it in float", None, "float32"
            caveat = " Those operators then run on the CPU." if self._target.npu else ""
        else:
            return None
        chosen = ", ".join(
            f"{self._spelt((keys[0][0], op.outputs[0]))}: {wide!r}" for op in operators
        )
        roles = {role_of(self._reference, key) for key in keys}
        edges = [f", {role}_type={edge!r}" for role in ("input", "output") if role in roles]
        return f"{words}: quantize(..., overrides={{{chosen}}}{''.join(edges)}).{caveat}"

    def _around(self, keys: list[Key]) -> list[Operator]:
        subgraph, places = self._reference.subgraphs[keys[0][0]], set[int]()
        for _, index in keys:
            places.update(use.operator for use in subgraph.uses.get(index, []))
            places.update([subgraph.producers[index]] if index in subgraph.producers else [])
        operators = (subgraph.operators[at] for at in sorted(places))
        return [
            op
            for op in operators
            if op.outputs
            and is_quantizable(op)
            and any(subgraph.tensors[i].dtype == FLOAT32 for i in op.inputs + op.outputs)
        ]

    def _has_int16(self, number: int, operators: Iterable[Operator]) -> bool:
        tensors = self._reference.subgraphs[number].tensors
        return "int16" in self._target.weights and not any(
            isinstance(self._target.kernel(op, tensors, DTYPES["int16"]), Refusal)
            for op in operators
        )

    def _can_be_float(self, number: int, operators: list[Operator]) -> bool:
        """With no other operator, nothing of an integer model would be left."""
        subgraph = self._reference.subgraphs[number]
        verdicts = (self._target.judge(Call(op, subgraph.tensors)) for op in operators)
        layers = sum(map(is_quantizable, subgraph.operators))
        return len(operators) < layers and not any(v.is_failure for v in verdicts)

    def _spelt(self, key: Key) -> str:
        """Converters make names of hundreds of characters, for which an id is easier to read."""
        name = shortest_key(self._reference, key)
        if isinstance(name, str) and len(name) <= _LONGEST_NAME and name.isprintable():
            return repr(name)
        return str(key if key[0] else key[1])


def _outwards(end: float) -> float:
    """To three digits, away from zero."""
    if not end or not math.isfinite(end):
        return 0
    unit = 10 ** (math.floor(math.log10(abs(end))) - 2)
    return float(math.copysign(math.ceil(abs(end) / unit - 1e-3) * unit, end))
