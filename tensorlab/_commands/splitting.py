"""From a magic's line to words.

IPython's own expansion splits a path that holds spaces and evaluates whatever stands in braces,
and `shlex` eats the backslashes of Windows paths. So we split first, then expand each word.
"""

import ast
import os
import re
from collections.abc import Mapping
from numbers import Integral, Number
from typing import Any

from tensorlab._core.errors import ArgumentError, suggest
from tensorlab._core.schemes import Scheme

_NAME = r"[^\W\d]\w*"
_STEP = re.compile(rf"""\.(?P<attribute>{_NAME})|\[(?P<index>-?[0-9]+|"[^"]*"|'[^']*')\]""")
_STEPS = rf"""(?:\.{_NAME}|\[(?:-?[0-9]+|"[^"]*"|'[^']*')\])*"""
_OPTION = re.compile(r"^--[\w-]+=")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"'])+|(?P<stray>["'])""")
_PART = re.compile(
    rf""""(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<bare>(?:\{{{_NAME}{_STEPS}\}}|[^"'])+)"""
)
_VARIABLE = re.compile(
    rf"\$\$|\$(?P<plain>{_NAME})|\$?\{{(?P<braced>{_NAME})(?P<steps>{_STEPS})\}}"
)


def split(line: str, variables: Mapping[str, object]) -> list[str]:
    """The words of a line, up to a comment, with quotes removed and variables filled in."""
    words = []
    for word in _WORD.finditer(line):
        if word[0].startswith("#"):
            break
        if word["stray"]:
            raise ArgumentError(
                f"the {word[0]} is never closed; to keep it, wrap its word in the other quote"
            )
        words.append("".join(_unquote(part, variables) for part in _PART.finditer(word[0])))
    return words


def _unquote(part: re.Match[str], variables: Mapping[str, object]) -> str:
    if part["single"] is not None:
        return part["single"]
    text = part["bare"] or part["double"]
    return _VARIABLE.sub(lambda found: _expand(found, variables), text)


def _expand(found: re.Match[str], variables: Mapping[str, object]) -> str:
    if found[0] == "$$":
        return "$"
    name = found["plain"] or found["braced"]
    if name in variables:
        value = _follow(variables[name], found)
        if (spelling := _spell(value)) is not None:
            return spelling
        if _OPTION.sub("", found.string) == found[0] and not found["steps"]:
            return name  # a model or an array stays a name, for the command to look up
        raise ArgumentError(
            f"{found[0]} is of type {type(value).__name__}, which cannot be spelled out: "
            "put what you mean in a variable, and give that alone"
        )
    if not found[0].startswith("$"):
        return found[0]
    if name in os.environ and not found["steps"]:
        return os.environ[name]
    raise ArgumentError(
        f"there is no variable {name!r}; write $$ for a dollar sign.{suggest(name, variables)}"
    )


def _follow(value: Any, found: re.Match[str]) -> object:
    """The attributes and items in `{paths[0].stem}`."""
    try:
        for step in _STEP.finditer(found["steps"] or ""):
            attribute, index = step["attribute"], step["index"]
            value = getattr(value, attribute) if attribute else value[ast.literal_eval(index)]
    except (AttributeError, LookupError, SyntaxError, TypeError) as error:
        raise ArgumentError(f"{found[0]} has no value: {type(error).__name__}: {error}") from None
    return value


def _spell(value: object) -> str | None:
    match value:
        case tuple((Integral() as subgraph, Integral() as index)):
            return f"{subgraph}:{index}"
    return str(value) if isinstance(value, str | os.PathLike | Number | Scheme) else None
