"""Plans as JSON that people edit: a line for each weight, then what was measured."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from tensorlab._core.dtypes import TargetName
from tensorlab._core.errors import FormatError, TensorlabError, check_choice, suggest
from tensorlab._core.schemes import Scheme
from tensorlab._formats.documents import parse_json
from tensorlab._formats.files import PathLike, atomic_write, read_text
from tensorlab._targets import choose_target

T = TypeVar("T")

FORMAT = "tensorlab-plan"
VERSION = 1
ACTIVATIONS = ("dynamic", "int8", "uint8", "int16")

_SETTINGS = ("model", "target", "activations", "signature", "max_bytes", "min_sqnr")
_FIELDS = ("format", "version", *_SETTINGS, "weights", "results", "comment")
_ENTRY_FIELDS = ("name", "subgraph", "id", "scheme", "comment")
_LARGEST = 2**63 - 1
"""What a table's column of whole numbers holds."""
_KINDS = {str: "text in quotes", int: "a whole number", float: "a number", list: "a list"}


class PlanEntry(NamedTuple):
    """A weight, by name or position or both, and its scheme. None leaves it as it is."""

    name: str | None
    subgraph: int
    id: int | None
    scheme: Scheme | None


class Point(NamedTuple):
    """A size, and the error that goes with it."""

    nbytes: int
    sqnr: float
    value: float


class Results(NamedTuple):
    metric: str
    kernels: str
    predicted: Point
    measured: Point
    effects: tuple[Point, ...]
    """For each weight, its own bytes and what it alone does to the output."""
    frontier: tuple[Point, ...]


@dataclass(frozen=True)
class PlanRecord:
    weights: tuple[PlanEntry, ...]
    model: str | None = None
    target: TargetName | None = None
    activations: str | None = None
    signature: str | None = None
    max_bytes: int | None = None
    min_sqnr: float | None = None
    results: Results | None = None
    """None once the plan is no longer the one that was measured."""

    @property
    def checksum(self) -> str:
        """Of all that decides the model, so that reading can tell whether the results hold."""
        weights = [[*entry[:3], str(entry.scheme)] for entry in self.weights]
        text = json.dumps([self.target, self.activations, self.signature, weights])
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def write_plan(plan: PlanRecord, path: PathLike) -> None:
    head = {"format": FORMAT, "version": VERSION} | {n: getattr(plan, n) for n in _SETTINGS}
    weights = [
        json.dumps(entry._asdict() | {"scheme": entry.scheme and str(entry.scheme)})
        for entry in plan.weights
    ]
    fields = [*_members(head), f'"weights": {_block("[]", weights, 1)}']
    if plan.results:
        results = {"checksum": plan.checksum, **plan.results._asdict()}
        fields.append(f'"results": {_block("{}", _members(results), 1)}')
    with atomic_write(path) as file:
        file.write(f"{_block('{}', fields, 0)}\n".encode())


def read_plan(path: PathLike) -> PlanRecord:
    text = read_text(path)
    try:
        return _plan(parse_json(text))
    except (TensorlabError, ValueError, OverflowError) as error:
        raise FormatError(f"{path}: {error}") from None


def _members(fields: Mapping[str, Any]) -> list[str]:
    return [f'"{name}": {json.dumps(_strict(value))}' for name, value in fields.items()]


def _block(brackets: str, lines: list[str], depth: int) -> str:
    indent = "  " * depth
    inside = ",".join(f"\n{indent}  {line}" for line in lines)
    return f"{brackets[0]}{inside}\n{indent}{brackets[1]}"


def _strict(value: Any) -> Any:
    """JSON has no infinity, and the SQNR of a weight that stays float is infinite."""
    if isinstance(value, tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _plan(document: object) -> PlanRecord:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FormatError(f'it is not a plan, which has "format": "{FORMAT}"')
    if (version := _field(document, "version", int)) != VERSION:
        newer = ": upgrade tensorlab" if version and version > VERSION else ""
        raise FormatError(f'its "version" is {version}, and this reader knows {VERSION}{newer}')
    _check_names(document, _FIELDS)
    if (weights := _field(document, "weights", list)) is None:
        raise FormatError('it has no "weights": list each with its "name" and "scheme"')
    target, activations = _field(document, "target", str), _field(document, "activations", str)
    plan = PlanRecord(
        tuple(_entry(number, fields) for number, fields in enumerate(weights, 1)),
        _field(document, "model", str),
        None if target is None else choose_target(target, None),
        None if activations is None else check_choice("activations", activations, ACTIVATIONS),
        _field(document, "signature", str),
        _field(document, "max_bytes", int),
        _field(document, "min_sqnr", float),
    )
    return replace(plan, results=_results(document.get("results"), plan))


def _entry(number: int, fields: object) -> PlanEntry:
    place = f'entry {number} of "weights"'
    if not isinstance(fields, dict):
        raise FormatError(f'{place} must look like {{"name": "fc/weight", "scheme": "int8"}}')
    try:
        _check_names(fields, _ENTRY_FIELDS)
        name, index = _field(fields, "name", str), _field(fields, "id", int)
        if name is None and index is None:
            raise FormatError('it needs a "name" or an "id"')
        if "scheme" not in fields:
            raise FormatError('it needs a "scheme"; null leaves the weight as it is')
        text = _field(fields, "scheme", str)
        scheme = None if text is None else Scheme(text)
        subgraph = _field(fields, "subgraph", int) or 0
        if max(abs(subgraph), abs(index or 0)) > _LARGEST:
            raise FormatError('its "subgraph" or "id" is too large for any model')
        return PlanEntry(name, subgraph, index, scheme)
    except TensorlabError as error:
        named = f" ({fields['name']!r})" if "name" in fields else ""
        raise FormatError(f"{place}{named}: {error}") from None


def _check_names(fields: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for name in fields:
        if name not in known:
            hint = suggest(name, known) or f" The fields are {', '.join(known)}."
            raise FormatError(f"unknown field {name[:80]!r}.{hint}")


def _field(fields: Mapping[str, Any], name: str, kind: Callable[[Any], T]) -> T | None:
    """A field's value, or None. Whole numbers and floats stand for each other where exact."""
    value = fields.get(name)
    if value is None:
        return None
    is_number = type(value) in (int, float) and math.isfinite(value)
    fits = is_number and kind(value) == value if kind in (int, float) else type(value) is kind
    if not fits:
        wanted = next(words for each, words in _KINDS.items() if each is kind)
        raise FormatError(f'"{name}" must be {wanted}, not {json.dumps(value)[:80]}')
    return kind(value)


def _results(fields: Any, plan: PlanRecord) -> Results | None:
    def point(numbers: Any) -> Point:
        nbytes, sqnr, value = numbers
        if not 0 <= int(nbytes) <= _LARGEST:
            raise OverflowError
        return Point(int(nbytes), float(sqnr), float(value))

    try:
        if fields is None or fields["checksum"] != plan.checksum:
            return None
        effects = tuple(
            point(each) for each, _ in zip(fields["effects"], plan.weights, strict=True)
        )
        return Results(
            str(fields["metric"]),
            str(fields["kernels"]),
            point(fields["predicted"]),
            point(fields["measured"]),
            effects,
            tuple(map(point, fields["frontier"])),
        )
    except (KeyError, TypeError, ValueError, OverflowError):
        raise FormatError(
            'its "results" are damaged: delete them; the plan works without'
        ) from None
