"""The bar at the top of the inspector, and the one over the table."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

from tensorlab._formats.c_arrays import has_c_suffix
from tensorlab._widgets.controls.files import FileControls, unquoted
from tensorlab._widgets.controls.kit import Kit, set_options, set_tooltip
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.views.chrome.title import TitleView

_MODEL_FILES = {"TFLite": ".tflite", "circle": ".circle", "C array": ".cc"}


def top_bar(kit: Kit, state: InspectorState) -> Any:
    def show() -> None:
        undo.disabled, redo.disabled = not state.history.edits, state.history.undone is None

    undo, redo = kit.button("Undo", state.editing.undo), kit.button("Redo", state.editing.redo)
    writing = state.writing

    def named(name: str) -> None:
        writing.set_model_name(name)
        suffix = ".cc" if has_c_suffix(name) else PurePath(name).suffix.lower()
        kinds.value = suffix if suffix in _MODEL_FILES.values() else None

    def choose(suffix: str | None) -> None:
        name = unquoted(files.path.value)
        if suffix and PurePath(name).name and not (suffix == ".cc" and has_c_suffix(name)):
            files.rename(name.removesuffix(PurePath(name).suffix) + suffix)
            named(files.path.value)

    kinds = kit.input(
        "Dropdown", choose, "model-file", options=list(_MODEL_FILES.items()), value=None
    )
    files = FileControls(kit, state, "Save", writing.save, named=named, beside=[kinds])
    files.suggest(writing.model_name)
    kit.follow(["model"], show)
    return kit.row([kit.own(TitleView(state)), kit.group([undo, redo]), files.widget], "top")


def table_bar(kit: Kit, state: InspectorState) -> Any:
    def setter(field: str) -> Any:
        return lambda value: state.set_filter(replace(state.filter, **{field: value}))

    def show() -> None:
        search.value = state.filter.text
        for column, menu, everything in (
            ("dtype", types, "All types"),
            ("role", roles, "All roles"),
        ):
            chosen = getattr(state.filter, column)
            names = sorted({*state.listing.choices(column), chosen} - {""})
            set_options(menu, [(everything, ""), *zip(names, names, strict=True)], chosen)

    search = kit.input(
        "Text",
        setter("text"),
        "search",
        "grow",
        placeholder="Search",
        tooltip="Names, globs, operators, a tensor's number, or #3 for operator 3",
    )
    types = kit.input("Dropdown", setter("dtype"), "types")
    roles = kit.input("Dropdown", setter("role"), "roles")
    files = FileControls(kit, state, "Export", state.writing.export_stats)
    files.suggest("stats.csv")
    set_tooltip(files.path, "Statistics of every constant, as .csv, .xlsx, .parquet or .json")
    kit.follow(["model"], show)
    return kit.row([search, types, roles, files.widget], "ruled")
