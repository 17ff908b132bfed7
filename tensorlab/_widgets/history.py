"""The working copy's versions, and the Python that makes them."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorlab._api import sample
from tensorlab._api.model import Model
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import shortest_key
from tensorlab._formats.sources import FileBlob


class Code(str):
    """Python text that `call` must not quote."""

    __repr__ = str.__str__


def call(function: str, *arguments: Any, **keywords: Any) -> Code:
    """The text of a call. Names from a model go through `repr`, and so stay strings."""
    given = [f"{name}={value!r}" for name, value in keywords.items() if value is not None]
    return Code(f"{function}({', '.join([*map(repr, arguments), *given])})")


def variable_holding(value: object) -> str | None:
    """The notebook variable that is this very object, if there is one."""
    variables = vars(sys.modules["__main__"]).copy()
    names = (name for name, held in variables.items() if held is value and name[0] != "_")
    return next(names, None)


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

    @classmethod
    def opened(cls, model: Model, variable: str, otherwise: str) -> "Version":
        """A model from outside. One that has no file is in a variable, by default `otherwise`."""
        source = model._graph.source
        if not isinstance(source, FileBlob):
            opening = variable_holding(model) or f"{otherwise}  # set this first: it has no file"
        elif source.path.parent == Path(sample.__file__).parent:
            opening = "tl.sample()"
        else:
            opening = call("tl.open", str(source.path))
        return cls(model, variable, f"{variable} = {opening}")

    @property
    def graph(self) -> Graph:
        return self.model._graph

    @property
    def root(self) -> "Version":
        return self.base or self

    def item(self, key: Key) -> Code:
        """The Python for one of the model's constants."""
        return Code(f"{self.variable}[{shortest_key(self.graph, key)!r}]")

    def lineage(self) -> Iterator["Version"]:
        pending, seen = [self], {self}
        while pending:
            yield (version := pending.pop())
            pending += (fresh := set(version.needs) - seen)
            seen |= fresh


class History:
    """Undo is a list of models, which share all bytes that they have in common."""

    def __init__(self, original: Version) -> None:
        self._versions = [original]
        self.edits = 0
        self._made = 0
        self._assumed: dict[str, str] = {}
        self._log: list[Version | tuple[str, tuple[Version, ...]]] = [original]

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

    def push(self, model: Model, expression: str, title: str, *needs: Version) -> None:
        """Add a version, which derives from the first of those that its expression `needs`."""
        self._made += 1
        name = f"m{self._made}"
        version = Version(model, name, f"{name} = {expression}", needs, title, needs[0].root)
        self.edits += 1
        self._versions[self.edits :] = [version]
        self._log.append(version)

    def step(self, by: int) -> None:
        self.edits = min(max(self.edits + by, 0), len(self._versions) - 1)

    def introduce(self, version: Version) -> None:
        self._log.append(version)

    def assume(self, variable: str, meaning: str) -> None:
        """Name a variable that the code cannot set itself, for a comment if it is used."""
        self._assumed[variable] = meaning

    def record(self, statement: str, *needs: Version) -> None:
        """Note something that cannot be undone, such as a file being written."""
        self._log.append((statement, needs))

    def code(self) -> str:
        """All that was done, less the edits that were undone before anything came of them."""
        ends = [need for entry in self._log if isinstance(entry, tuple) for need in entry[1]]
        needed = {version for end in (self.current, *ends) for version in end.lineage()}
        lines = [
            entry[0] if isinstance(entry, tuple) else entry.statement
            for entry in self._log
            if isinstance(entry, tuple) or entry in needed
        ]
        imports = ["numpy as np"] * any("(np.load(" in line for line in lines) + ["tensorlab as tl"]
        comments = [
            f"# First set {variable} to {meaning}."
            for variable, meaning in self._assumed.items()
            if any(re.search(rf"[(=]{variable}[,)[]", line) for line in lines)
        ]
        lines = [*(f"import {module}" for module in imports), "", *comments, *lines]
        return "\n".join([*lines, f"model = {self.current.variable}", ""])
