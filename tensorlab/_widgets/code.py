"""Python text for what the user did, and for the objects that the user gave."""

import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import count
from typing import Any


class Code(str):
    """Python text that `call` must not quote."""

    __repr__ = str.__str__


def call(function: str, *arguments: Any, **keywords: Any) -> Code:
    """The text of a call. Names from a model go through `repr`, and so stay strings."""
    given = [f"{name}={value!r}" for name, value in keywords.items() if value is not None]
    return Code(f"{function}({', '.join([*map(repr, arguments), *given])})")


@dataclass(frozen=True, eq=False)
class Given:
    """An object from outside. It is spelled only when shown, as files and variables change."""

    value: object
    variable: str
    """What to call it if no file and no variable holds it."""
    meaning: str
    from_file: Callable[[], str | None] = lambda: None
    """The Python that reads it, while its file is still the same."""

    def spelling(self, assigned: Collection[str]) -> str | None:
        """None if the user has to supply it. The code itself sets the variables in `assigned`."""
        return self.from_file() or variable_holding(self.value, assigned)


def variable_holding(value: object, besides: Collection[str] = ()) -> str | None:
    """The notebook variable that is this very object, if there is one."""
    names = (name for name, held in _notebook().items() if held is value and name[0] != "_")
    return next((name for name in names if name not in besides), None)


def unused_variable(stem: str, besides: Collection[str]) -> str:
    """A name that holds nothing yet, so that code which needs it cannot run on something else."""
    names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
    return next(name for name in names if name not in besides and name not in _notebook())


def _notebook() -> dict[str, object]:
    return vars(sys.modules["__main__"]).copy()
