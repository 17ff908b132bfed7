"""What the search boxes of the table and the graph find."""

from fnmatch import fnmatchcase

from tensorlab._core.graph import Subgraph
from tensorlab._ops.operators import fused_activation
from tensorlab._ops.unpacking import unpacking_of


class Query:
    """Words, all of which must match, in either case.

    A word is looked for, also as a glob, in a tensor's name and in the type and fused activation
    of the operator that writes it. `12` is also tensor 12, and `#12` is operator 12.
    """

    def __init__(self, text: str) -> None:
        self._words = text.casefold().split()

    def accepts(self, subgraph: Subgraph, index: int) -> bool:
        text = subgraph.tensors[index].name
        if (producer := subgraph.producers.get(index)) is not None:
            op = subgraph.operators[producer]
            text += f" {op.label} {fused_activation(op).replace('NONE', '')}"
        text = text.casefold()
        return all(
            word in text
            or word == str(index)
            or (word[0] == "#" and word[1:] in map(str, _operators_at(subgraph, index)))
            or (("*" in word or "?" in word) and fnmatchcase(text, f"*{word}*"))
            for word in self._words
        )

    def is_number_of(self, index: int) -> bool:
        return str(index) in self._words


def _operators_at(subgraph: Subgraph, index: int) -> list[int]:
    """The one that writes a tensor, or those that put a constant to work."""
    if subgraph.tensors[index].is_constant:
        return [use.operator for use in unpacking_of(subgraph, index).uses]
    return [subgraph.producers[index]] if index in subgraph.producers else []
