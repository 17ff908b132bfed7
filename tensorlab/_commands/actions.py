"""The Python call behind each command that needs more than passing its arguments on."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import tensorlab as tl
from tensorlab._commands.printing import PlainText
from tensorlab._commands.values import tensor_key
from tensorlab._core.errors import ArgumentError, warn
from tensorlab._formats.files import atomic_write


def method(name: str) -> Callable[..., Any]:
    """Call the model's method of this name."""
    return lambda model, **options: getattr(model, name)(**options)


def trials(name: str) -> Callable[..., Any]:
    """Likewise for a method that takes `schemes`, of which each word may give several."""

    def run(model: tl.Model, schemes: Sequence[Sequence[Any]] = (), **options: Any) -> Any:
        return method(name)(model, schemes=[*chain(*schemes)] if schemes else None, **options)

    return run


def pick(model: Any, tensor: str | None = None) -> Any:
    """The model, trace or array itself, or one tensor of it."""
    if tensor is None:
        return model
    if isinstance(model, xr.DataArray):
        raise ArgumentError(f"an array has no tensor {tensor!r}: it is one")
    return model[tensor_key(tensor, model)]


def _face(subject: Any) -> Any:
    return subject.tl if isinstance(subject, xr.DataArray) else subject


def _shown(model: Any, tensor: str | None) -> Any:
    """What `pick` gives, or the description of a tensor that has no values."""
    if tensor is not None and isinstance(model, tl.Model):
        info = model.info(tensor_key(tensor, model))
        if not info.constant:
            return info
    return pick(model, tensor)


def show(model: Any, tensor: str | None = None, **options: Any) -> Any:
    subject = _shown(model, tensor)
    if isinstance(subject, tl.Model):
        return subject.inspect(**options)
    if options:
        raise ArgumentError("--data and --reference go with a whole model")
    return subject.tl.show() if isinstance(subject, xr.DataArray) else subject


def show_as_text(model: Any, tensor: str | None = None, **options: Any) -> None:
    if options:
        warn("--data and --reference are for the inspector, which needs a notebook")
    subject = _shown(model, tensor)
    print(subject.compute() if isinstance(subject, xr.DataArray) else subject)


def stats(model: Any, tensor: str | None = None, **options: Any) -> Any:
    return _face(pick(model, tensor)).stats(**options)


def dump(
    model: Any, output: Path, tensor: str | None = None, no_scales: bool = False, **options: Any
) -> Any:
    return _face(pick(model, tensor)).dump(output, scales=not no_scales, **options)


def dump_vectors(
    model: tl.Model, data: Any, output: Path, operators: Sequence[str] = (), **options: Any
) -> pd.DataFrame:
    from tensorlab._runtime.samples import samples

    first = next(samples(model._graph, data, options.get("signature")))
    chosen = [int(word) if word.isdecimal() else word for word in operators]
    return model.dump_vectors(output, list(first), operators=chosen or None, **options)


def quantize(
    model: tl.Model,
    override: Sequence[tuple[str, str | None]] = (),
    no_check: bool = False,
    **options: Any,
) -> tl.Model:
    if override:
        others = options.get("overrides", {})
        if not isinstance(others, Mapping):
            raise ArgumentError("--override cannot add to a file of --overrides: put it there")
        options["overrides"] = {**others, **{tensor_key(k, model): v for k, v in override}}
    return model.quantize(check=not no_check, **options)


def with_shapes(
    model: tl.Model, shapes: Sequence[tuple[str | None, tuple[int, ...]]] = ()
) -> tl.Model:
    def key(word: str | None) -> Any:
        if word is None and len(model.inputs) != 1:
            names = ", ".join(info.name for info in model.inputs)
            raise ArgumentError(f"write INPUT=SIZES, to say which input is meant: {names}")
        return model.inputs[0].id if word is None else tensor_key(word, model)

    return model.with_shapes({key(word): sizes for word, sizes in shapes})


def recipe(model: tl.Model, filler: Any = None, explicit: bool = False) -> str:
    if explicit and filler is not None:
        raise ArgumentError("give --explicit or --filler, not both")
    return PlainText(model.to_recipe(filler="explicit" if explicit else filler))


def report(model: tl.Model, output: Path) -> None:
    from tensorlab._render.report import write_report

    write_report(model._graph, output)


def survey(paths: Sequence[Any], **options: Any) -> pd.DataFrame:
    """Each word is a path or a glob, or a variable that holds one or several."""
    groups = [given if isinstance(given, list | tuple | set) else [given] for given in paths]
    return tl.survey([path for group in groups for path in group], **options)


def save_text(text: str, path: Path) -> None:
    with atomic_write(path) as stream:
        stream.write(text.encode())


def has_errors(findings: pd.DataFrame) -> bool:
    return bool((findings["severity"] == "error").any())
