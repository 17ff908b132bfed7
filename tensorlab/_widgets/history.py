"""The working copy's versions, and the Python that makes them."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from tensorlab._api import sample
from tensorlab._api.model import Model
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import shortest_key
from tensorlab._formats.rescalings import Rescaling, rescalings_of
from tensorlab._formats.sources import FileBlob
from tensorlab._widgets.code import Code, Given, call, unused_variable
from tensorlab._widgets.model_types import ModelTypes

_PLACEHOLDER = re.compile("\0(\\d+)\0")  # no other text has this character: `repr` escapes it


@dataclass(frozen=True, eq=False)
class Version:
    """A model, and the statement that gives it its variable."""

    model: Model
    variable: str
    statement: str
    needs: tuple["Version", ...] = ()
    title: str = ""
    base: "Version | None" = None
    """The opened model whose keys this one shares."""

    @property
    def graph(self) -> Graph:
        return self.model._graph

    @property
    def root(self) -> "Version":
        return self.base or self

    @cached_property
    def types(self) -> ModelTypes:
        return ModelTypes.of(self.graph)

    @cached_property
    def rescalings(self) -> dict[Key, Rescaling]:
        return rescalings_of(self.graph)

    def item(self, key: Key) -> Code:
        """The Python for one of the model's constants."""
        return Code(f"{self.variable}[{shortest_key(self.graph, key)!r}]")

    def lineage(self) -> Iterator["Version"]:
        pending, seen = [self], {self}
        while pending:
            yield (version := pending.pop())
            pending += (fresh := set(version.needs) - seen)
            seen |= fresh


class _Action(NamedTuple):
    statement: str
    needs: tuple[Version, ...]
    is_look: bool
    """If so, it left nothing behind, and goes when its edit is undone."""


class History:
    """Undo is a list of models, which share all bytes that they have in common."""

    def __init__(self, model: Model) -> None:
        self.edits = 0
        self._given: list[Given] = []
        self._made: Counter[str] = Counter()
        self._log: list[Version | _Action] = []
        self._versions = [self.open(model, "original", "m", "the model that was inspected")]

    @property
    def original(self) -> Version:
        return self._versions[0]

    @property
    def current(self) -> Version:
        return self._versions[self.edits]

    @property
    def undone(self) -> Version | None:
        """The version that redo would bring back."""
        return self._versions[self.edits + 1] if self.edits + 1 < len(self._versions) else None

    def open(self, model: Model, stem: str, otherwise: str, meaning: str) -> Version:
        """Take in a model from outside. If nothing else holds it, the code asks for `otherwise`."""
        if isinstance(source := model._graph.source, FileBlob):
            meaning += f", as {source.path.name!r} was before it changed"
        opening = self.mention(Given(model, otherwise, meaning, partial(_opening, model._graph)))
        return self.note(model, stem, opening)

    def note(self, model: Model, stem: str, expression: str, *needs: Version) -> Version:
        """Give a variable to a model that is not the working copy."""
        self._made[stem] += 1
        name = stem + (str(self._made[stem]) if self._made[stem] > 1 else "")
        base = needs[0].root if needs else None
        self._log.append(version := Version(model, name, f"{name} = {expression}", needs, "", base))
        return version

    def mention(self, given: Given) -> Code:
        """What stands for an object from outside in an expression."""
        self._given.append(given)
        return Code(f"\0{len(self._given) - 1}\0")

    def push(self, model: Model, expression: str, title: str, *needs: Version) -> None:
        """Add a version, which derives from the first of those that its expression `needs`."""
        self._made["m"] += 1
        name = f"m{self._made['m']}"
        version = Version(model, name, f"{name} = {expression}", needs, title, needs[0].root)
        self.edits += 1
        self._versions[self.edits :] = [version]
        self._log.append(version)

    def step(self, by: int) -> None:
        self.edits = min(max(self.edits + by, 0), len(self._versions) - 1)

    def record(self, statement: str, *needs: Version) -> None:
        """Note something that cannot be undone, such as a file being written."""
        self._log.append(_Action(statement, needs, is_look=False))

    def record_look(self, expression: str, *needs: Version) -> None:
        """Note a measurement, once."""
        if (action := _Action(f"print({expression})", needs, is_look=True)) not in self._log:
            self._log.append(action)

    def code(self) -> str:
        """All that was done, less the edits that were undone before anything came of them."""
        standing = set(self.current.lineage())
        actions = [
            entry
            for entry in self._log
            if isinstance(entry, _Action)
            if not entry.is_look or all(v in standing or not v.title for v in entry.needs)
        ]
        ends = [need for action in actions for need in action.needs]
        needed = {version for end in (self.current, *ends) for version in end.lineage()}
        text = "\n".join(e.statement for e in self._log if e in needed or e in actions)
        spellings, comments = self._spell(text, needed)
        text = _PLACEHOLDER.sub(lambda found: spellings[found[1]], text)
        imports = ["numpy as np"] * ("np.load(" in text) + ["tensorlab as tl"]
        # Running the code a second time must not start from its own result.
        result = "edited" if "model" in spellings.values() else "model"
        lines = [*(f"import {module}" for module in imports), "", *comments, text]
        return "\n".join([*lines, f"{result} = {self.current.variable}", ""])

    def _spell(self, text: str, needed: set[Version]) -> tuple[dict[str, str], list[str]]:
        """The Python for each placeholder, and a comment for each that the user has to set."""
        spellings: dict[str, str] = {}
        comments = []
        for number in dict.fromkeys(_PLACEHOLDER.findall(text)):
            given = self._given[int(number)]
            assigned = {"edited", *(v.variable for v in needed if v.model is not given.value)}
            if (spelling := given.spelling(assigned)) is None:
                taken = {*assigned, *spellings.values(), *(v.variable for v in needed)}
                spelling = unused_variable(given.variable, taken)
                comments.append(f"# First set {spelling} to {given.meaning}.")
            spellings[number] = spelling
        return spellings, comments


def _opening(graph: Graph) -> str | None:
    source = graph.source
    if not isinstance(source, FileBlob) or not source.is_at_path():
        return None
    for name, path in sample.PATHS.items():
        if source.path == path:
            return "tl.sample()" if name == "digits" else call("tl.sample", name)
    return call("tl.open", str(source.path))
