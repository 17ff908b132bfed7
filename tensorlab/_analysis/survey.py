"""Statistics of many model files in one table."""

import glob
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import pandas as pd

from tensorlab._analysis.stats import model_stats, stats_frame
from tensorlab._analysis.tables import printable
from tensorlab._compute.progress import run_tasks
from tensorlab._core.errors import (
    ArgumentError,
    ArgumentTypeError,
    TensorlabError,
    collecting_warnings,
    warn,
)
from tensorlab._formats.files import PathLike, as_path
from tensorlab._formats.flatbuffer.reader import read_model

_SUFFIXES = (".circle", ".tflite")
_is_folder = os.path.isdir  # Path.is_dir raises where it may not look


def survey(
    paths: PathLike | Iterable[PathLike], by: str | None = None, executor: Executor | None = None
) -> pd.DataFrame:
    """Each file's statistics between a `path` and an `error` column."""
    no_rows = stats_frame([], by)
    files = _files(paths)
    tasks = [file.absolute() for file in files]  # a worker has its own current folder
    results = run_tasks(partial(_measure, by=by), tasks, "survey", executor=executor)
    # A file with nothing to measure has no ids or counts, so every integer column allows gaps.
    types = {name: "Int64" if kind.kind == "i" else kind for name, kind in no_rows.dtypes.items()}
    blank = no_rows.astype(types).reindex([0])
    frames = []
    for file, (table, error, warnings) in zip(files, results, strict=True):
        for warning in warnings:
            warn(warning)
        if table is None or table.empty:
            table = blank.assign(note="" if error else "has no constants")
        frames.append(table.assign(path=printable(str(file)), error=printable(error)))
    return pd.concat(frames, ignore_index=True).astype(types)[["path", *types, "error"]]


def _files(paths: object) -> list[Path]:
    given = paths if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    files = list(dict.fromkeys(file for path in given for file in _expand(path)))
    if not files:
        raise ArgumentError("survey was given no paths")
    return files


def _expand(given: object) -> Iterator[Path]:
    """The files that a path stands for; itself if there are none, so that it gets its row."""
    if not isinstance(given, str | os.PathLike):
        raise ArgumentTypeError(f"survey takes paths, globs or folders, not {type(given).__name__}")
    path = as_path(given)
    matches = [path] if os.path.lexists(path) else _glob(path)
    files = [
        file for match in matches for file in (_models_in(match) if _is_folder(match) else [match])
    ]
    yield from files or [path]


def _glob(pattern: Path) -> list[Path]:
    # Path.glob takes no absolute patterns.
    return sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207


def _models_in(folder: Path) -> list[Path]:
    return sorted(
        p for p in folder.rglob("*") if p.suffix.lower() in _SUFFIXES and not _is_folder(p)
    )


def _measure(path: Path, by: str | None) -> tuple[pd.DataFrame | None, str, list[str]]:
    """The table or the error, and the warnings, which a worker could show to nobody."""
    with collecting_warnings() as warnings:
        if _is_folder(path):
            return None, "the folder holds no .circle or .tflite file", warnings
        try:
            return model_stats(read_model(path), by), "", warnings
        except TensorlabError as error:
            return None, str(error), warnings
