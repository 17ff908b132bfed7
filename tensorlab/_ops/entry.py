"""Where a run enters a model: a subgraph, and the names of its inputs and outputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

from tensorlab._core import keys
from tensorlab._core.errors import ArgumentError, FormatError, TensorKeyError, check_choice
from tensorlab._core.graph import Graph, Key
from tensorlab._ops.unpacking import unpacking_steps

Keep = Sequence[Key] | Literal["all"] | None


@dataclass(frozen=True)
class Entry:
    graph: Graph
    subgraph: int
    inputs: list[Key]
    outputs: list[Key]
    input_names: Mapping[str, Key]
    """What the signature calls the inputs."""
    output_names: Mapping[str, Key]

    def resolve(self, key: object) -> Key:
        """Like `keys.resolve`, but it knows the signature's names and prefers this subgraph."""
        if isinstance(key, str):
            here = [k for k in self.graph.keys_by_name.get(key, []) if k[0] == self.subgraph]
            if len(here) == 1:
                return here[0]
            if named := self.output_names.get(key) or self.input_names.get(key):
                return named
        return keys.resolve(self.graph, key)

    def resolve_kept(self, keep: object) -> Keep:
        """`keep` as a user gives it: nothing, `"all"`, a key, or several."""
        if keep is None or (isinstance(keep, str) and keep == "all"):
            return None if keep is None else "all"
        is_pair = isinstance(keep, tuple) and [isinstance(k, Integral) for k in keep] == [True] * 2
        if is_pair or isinstance(keep, str) or not isinstance(keep, Iterable):
            keep = [keep]
        return [self.resolve(key) for key in keep]

    def activations(self) -> list[Key]:
        """The inputs and all that operators write, but for the steps that unpack a weight."""
        subgraph = self.graph.subgraphs[self.subgraph]
        steps = unpacking_steps(subgraph)
        written = [index for index, at in subgraph.producers.items() if at not in steps]
        return [
            (self.subgraph, index)
            for index in dict.fromkeys([*subgraph.inputs, *written])
            if subgraph.tensors[index].dtype.kind != "opaque"
        ]

    def results(self, keep: Keep) -> list[Key]:
        """The kept tensors and the outputs, in the order of execution."""
        kept = self.activations() if isinstance(keep, str) else keep or []
        wanted = list(dict.fromkeys([*kept, *self.outputs]))
        self._check(wanted)
        producers = self.graph.subgraphs[self.subgraph].producers
        return sorted(wanted, key=lambda key: producers.get(key[1], -1))

    def _check(self, kept: Iterable[Key]) -> None:
        """Raise for a tensor that has no single value in a run."""
        subgraph = self.graph.subgraphs[self.subgraph]
        for key in kept:
            tensor = self.graph.tensor(key)
            is_fed = key in self.inputs or tensor.is_variable or not tensor.count
            if tensor.is_constant:
                continue
            if key[0] != self.subgraph:
                cause = f"this run enters subgraph {self.subgraph}, and sees only its tensors"
            elif tensor.dtype.kind == "opaque":
                cause = f"a {tensor.dtype} has no values to show"
            elif not is_fed and key[1] not in subgraph.producers:
                cause = "no operator writes it"
            else:
                continue
            raise TensorKeyError(f"a run cannot give {keys.mention(self.graph, key)}: {cause}")


def check_ends(graph: Graph, number: int) -> None:
    """Raise unless the subgraph exists, and so do its inputs and outputs."""
    if not 0 <= number < len(graph.subgraphs):
        raise FormatError(f"{graph.name} is damaged: it has no subgraph {number}")
    subgraph = graph.subgraphs[number]
    for index in (*subgraph.inputs, *subgraph.outputs):
        if not subgraph.has(index):
            raise FormatError(
                f"{graph.name} is damaged: subgraph {number} lacks its input or output {index}"
            )


def entry_of(graph: Graph, signature: str | None = None) -> Entry:
    """The entry that a signature names; with none, the first subgraph."""
    if signature is None:
        chosen = next((found for found in graph.signatures if found.subgraph == 0), None)
    elif graph.signatures:
        by_key = {found.key or "": found for found in graph.signatures}
        chosen = by_key[check_choice(f"signature of {graph.name}", signature, by_key)]
    else:
        raise ArgumentError(f"{graph.name} has no signatures: leave out signature={signature!r}")
    number = chosen.subgraph if chosen else 0
    check_ends(graph, number)
    subgraph = graph.subgraphs[number]

    def named(pairs: Iterable[tuple[str, int]]) -> dict[str, Key]:
        return {name: (number, index) for name, index in pairs if subgraph.has(index)}

    return Entry(
        graph,
        number,
        [(number, index) for index in subgraph.inputs],
        [(number, index) for index in subgraph.outputs],
        named(chosen.inputs if chosen else ()),
        named(chosen.outputs if chosen else ()),
    )
