"""A quantized model, with all that it was made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from tensorlab._core.errors import collecting_warnings
from tensorlab._core.graph import Change, Graph, Key
from tensorlab._optimize.options import QuantizeOptions
from tensorlab._optimize.pipeline import run_pipeline


@dataclass(frozen=True)
class Recipe:
    """What `quantize` is given. A full-integer recipe has its `ranges` in `options`."""

    source: Graph
    """The float model, as rewritten so far."""
    options: QuantizeOptions
    changes: Sequence[Change] = ()
    """What was done to `source` and to the ranges."""

    def with_options(self, **fields: object) -> "Recipe":
        return replace(self, options=replace(self.options, **fields))  # type: ignore[arg-type]

    def with_overrides(self, more: Mapping[Key, object]) -> "Recipe":
        """These come after those that it has, and so beat them."""
        present = self.options.overrides if isinstance(self.options.overrides, Mapping) else {}
        kept = {key: scheme for key, scheme in present.items() if key not in more}
        return self.with_options(overrides={**kept, **more} or None)

    def build(self, note: str = "") -> "Candidate":
        with collecting_warnings() as warnings:
            graph, changes = run_pipeline(self.source, self.options)
        return Candidate(self, graph, [*self.changes, *changes], note, warnings)


@dataclass(frozen=True)
class Candidate:
    """`graph` is what the recipe gives, perhaps with its layers fitted afterwards."""

    recipe: Recipe
    graph: Graph
    changes: Sequence[Change]
    note: str = ""
    """What the last step did, for its row."""
    warnings: Sequence[str] = ()
    """Only those of the candidate that wins are shown."""


Build = Callable[[Recipe, str], Candidate]
"""Like `Recipe.build`, which is given the note."""
