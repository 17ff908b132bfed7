"""The Dump panel: a format, a layout, the header that they give, and a place to write."""

from pathlib import Path, PurePath
from typing import Any

from tensorlab._core.dims import is_unnamed, layout_name
from tensorlab._core.errors import TensorlabError
from tensorlab._formats.blocked import BLOCKED
from tensorlab._formats.dumps.catalog import FORMATS, format_of
from tensorlab._formats.dumps.containers import raw
from tensorlab._formats.dumps.folders import safe_stem
from tensorlab._formats.dumps.write.writer import header_preview
from tensorlab._widgets.controls.files import FileControls
from tensorlab._widgets.controls.kit import Kit, set_options
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.outputs import Output
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.tensor_state import DumpOptions, TensorState
from tensorlab._widgets.views.chrome.text import TextView

_USUAL_LAYOUTS = ["NCHW", "NHWC", "CHW", "HWC", "NC", "CN", "NCDHW", "NDHWC", "NCW", "NWC",
                  "OIHW", "OHWI", "HWIO", "IHWO", "OI", "IO", "OIDHW", "DHWIO"]  # fmt: skip


class DumpControls:
    def __init__(self, kit: Kit, state: TensorState) -> None:
        self._state = state
        self._format = kit.input(
            "Dropdown", self._choose, "format", description="Format", options=list(FORMATS)
        )
        self._layout = kit.input("Dropdown", self._choose, "layout", description="Layout")
        self._scales = kit.input(
            "Checkbox", self._choose, "scales", description="Scales", value=True, indent=False,
            tooltip="Without them, a quantized tensor is written as bare codes",
        )  # fmt: skip
        self._files = FileControls(
            kit,
            state,
            "Dump",
            state.dump,
            "primary",
            companions=self._companions,
            named=self._named,
        )
        self._files.widget.add_class("tl-push")
        header = TextView(
            state, self._header, ("dump", "selection"), title="The header that will be written"
        )
        choices = kit.row(
            [self._format, self._layout, self._scales, self._files.widget], "ruled", "shaded"
        )
        vectors = [_vectors_bar(kit, state)] if isinstance(state, InspectorState) else []
        self.widget: Any = kit.column([choices, kit.own(header), *vectors], "ruled")
        kit.follow(["dump", "selection", "mode"], self._show)

    def _choose(self, _: object) -> None:
        format, typed = self._format.value, self._files.path.value
        was_folder = not FORMATS[self._state.dump_options.format].suffix and PurePath(typed).name
        if format_of(PurePath(typed)) not in (None, FORMATS[format]) or (
            was_folder and not PurePath(typed).suffix
        ):
            self._files.rename(str(PurePath(typed).with_suffix(FORMATS[format].suffix)))
        self._state.set_dump_options(
            DumpOptions(format, self._layout.value or None, self._scales.value)
        )

    def _named(self, name: str) -> None:
        if row := format_of(PurePath(name)):
            self._state.set_dump_options(self._state.dump_options._replace(format=row.name))

    def _show(self) -> None:
        if self._state.mode != "Dump":
            return
        try:
            described = self._state.description()
        except (NothingToShowError, TensorlabError):
            return
        options = self._state.dump_options
        layouts = _layouts(described["dims"], options.format)
        if options.layout not in (None, *layouts):
            self._state.set_dump_options(options := options._replace(layout=None))
        set_options(
            self._layout,
            [("default", ""), *zip(layouts, layouts, strict=True)],
            options.layout or "",
        )
        self._format.value, self._scales.value = options.format, options.scales
        stem = safe_stem(0, described["name"]).partition("_")[2] or "tensor"  # less its number
        self._files.suggest(stem + FORMATS[options.format].suffix)

    def _header(self) -> str:
        format, layout, scales = self._state.dump_options
        return header_preview(self._state.shown().now, format, layout, scales=scales)

    def _companions(self, path: Path) -> list[Path]:
        has_sidecar = FORMATS[self._state.dump_options.format].sidecar is not None
        return [path.with_name(path.name + raw.SIDECAR)] if has_sidecar else []


def _vectors_bar(kit: Kit, state: InspectorState) -> Any:
    def write(output: Output) -> None:
        choices = {"of_all": scope.value, "format": format.value, "rounding": rounding.value}
        state.writing.dump_vectors(output, **choices)

    scope = kit.make(
        "Dropdown", "vectors-scope", description="Golden vectors",
        options=[("this layer", False), ("all layers", True)],
        tooltip="All that it takes to compute an integer layer, for the sample under Activations",
    )  # fmt: skip
    format = kit.make(
        "Dropdown", "vectors-format", options=[("C", "c"), ("hex", "hex"), ("npz", "npz")]
    )
    roundings = [(f"{name} rounding", name) for name in ("double", "single")]
    rounding = kit.make("Dropdown", "vectors-rounding", options=roundings)
    files = FileControls(kit, state, "Write", write)
    files.suggest("golden")
    files.widget.add_class("tl-push")
    return kit.row([scope, format, rounding, files.widget], "shaded", "vectors")


def _layouts(dims: tuple[str, ...], format: str) -> list[str]:
    """The tensor's own order, the usual ones with the same letters, and the blocked formats."""
    if len(dims) < 2 or any(map(is_unnamed, dims)):
        return []
    usual = [layout for layout in _USUAL_LAYOUTS if sorted(layout) == sorted(dims)]
    blocked = list(BLOCKED) if FORMATS[format].takes_blocked and len(dims) == 4 else []
    return list(dict.fromkeys([layout_name(dims), *usual, *blocked]))
