"""The parts of a scheme as menus and sliders, beside its spelling; or FakeQuantize's numbers."""

import re
from dataclasses import replace
from typing import Any

from tensorlab._core.errors import TensorlabError
from tensorlab._core.schemes import KINDS, Scheme, family_of
from tensorlab._widgets.controls.kit import Kit, set_options, show_if
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.previews import FakeTrial
from tensorlab._widgets.tensor_state import TensorState

_FAKE = "FakeQuantize"
_OTHERS = [name for name, kind in KINDS.items() if kind.family != "integer" and name != "float32"]
_BLOCKS = [f"block{size}" for size in (16, 32, 64, 128, 256)]
_PERCENTILES = [90, 95, 98, 99, 99.5, 99.8, 99.9, 99.95, 99.99, 99.999]
_LEVELS = [2, 3, 4, 5, 7, 8, 15, 16, 31, 32, 63, 64, 127, 128, 255, 256, 1024, 4096, 65535, 65536]


class SchemeControls:
    def __init__(self, kit: Kit, state: TensorState) -> None:
        self._state = state
        self._type = kit.input(
            "Dropdown",
            self._set_type,
            "type",
            options=["int", "uint", *_OTHERS, _FAKE],
            tooltip="Type",
        )
        self._bits = kit.input(
            "IntSlider", self._set_bits, "bits", description="Bits", min=2, max=16, value=8
        )
        self._granularity = self._menu(kit, "granularity", "Which values share a scale")
        self._symmetry = self._menu(kit, "symmetry", "With or without a zero point")
        self._method = self._menu(kit, "method", "How the range is chosen")
        self._percentile = kit.input(
            "SelectionSlider", self._set_percentile, "percentile", options=_PERCENTILES
        )
        self._spelling = kit.field(
            "Scheme",
            state.set_scheme,
            "spelling",
            "grow",
            shown=lambda: str(state.scheme or ""),
            topics=["trial"],
            tooltip="Any scheme, as in Python",
        )
        self._unclip = kit.button("Unclip", lambda: state.set_clip(None))
        self._level_slider = kit.input(
            "SelectionSlider",
            state.set_levels,
            "levels",
            description="Levels",
            options=_LEVELS,
            readout=False,
        )
        self._levels = kit.input("IntText", state.set_levels, "number", "level-count")
        labels = ("In", "to", "Out", "to")
        self._bounds = [
            kit.input(
                "FloatText", self._set_bounds, "number", "bound", description=label, step=0.01
            )
            for label in labels
        ]
        self._fake = [
            self._level_slider,
            self._levels,
            kit.group(self._bounds[:2]),
            kit.group(self._bounds[2:]),
        ]
        self._parts = [
            self._bits,
            self._granularity,
            self._symmetry,
            self._method,
            self._percentile,
            self._spelling,
        ]
        self.widget = kit.row([self._type, *self._parts, *self._fake, self._unclip])
        kit.follow(["trial"], self._show)

    def _menu(self, kit: Kit, part: str, tooltip: str) -> Any:
        return kit.input("Dropdown", lambda word: self._set_part(part, word), part, tooltip=tooltip)

    def _set_type(self, name: str) -> None:
        if name == _FAKE:
            return self._state.set_levels(256)
        if name not in ("int", "uint"):
            return self._state.set_scheme(name)
        scheme = self._state.scheme
        if scheme is None or family_of(scheme) != "integer":
            return self._state.set_scheme(f"{name}{self._bits.value}")
        return self._state.set_scheme(
            replace(scheme, dtype=f"{name}{self._bits.value}", symmetric=name == "int")
        )

    def _set_bits(self, bits: int) -> None:
        self._set_part("dtype", f"{self._type.value}{bits}")

    def _set_percentile(self, share: float) -> None:
        self._set_part("method", f"percentile{share}")

    def _set_part(self, part: str, word: str) -> None:
        if scheme := self._state.scheme:
            changes: Any = {"symmetric": word == "sym"} if part == "symmetry" else {part: word}
            self._state.set_scheme(replace(scheme, **changes))

    def _set_bounds(self, _: float) -> None:
        low, high, first, last = (field.value for field in self._bounds)
        self._state.set_trial(FakeTrial(self._levels.value, (low, high), (first, last)))

    def _show(self) -> None:
        trial = self._state.trial
        show_if(trial.clip, self._unclip)
        show_if(isinstance(trial, FakeTrial), *self._fake)
        if isinstance(trial, FakeTrial):
            show_if(False, *self._parts)
            self._show_fake(trial)
        else:
            self._show_scheme(trial.scheme)

    def _show_scheme(self, scheme: Scheme) -> None:
        kind, integer = KINDS[scheme.dtype], re.fullmatch(r"(u?int)(\d+)", scheme.dtype)
        name = integer[1] if integer else scheme.dtype
        set_options(self._type, _including(self._type.options, name), name)
        if integer:
            self._bits.value = int(integer[2])
        sizes = [
            word
            for choice in kind.granularities
            for word in (_BLOCKS if choice == "block" else [choice])
        ]
        set_options(self._granularity, _including(sizes, scheme.granularity), scheme.granularity)
        set_options(self._symmetry, sorted(kind.symmetries), "sym" if scheme.symmetric else "asym")
        set_options(self._method, kind.methods, scheme.method.rstrip("0123456789."))
        if scheme.percentile:
            set_options(
                self._percentile, sorted({*_PERCENTILES, scheme.percentile}), scheme.percentile
            )
        show_if(integer, self._bits)
        show_if(scheme.percentile, self._percentile)
        show_if(True, self._spelling)
        for menu in (self._granularity, self._symmetry, self._method):
            show_if(len(menu.options) > 1, menu)

    def _show_fake(self, trial: FakeTrial) -> None:
        self._type.value = _FAKE
        self._levels.value = trial.levels
        self._level_slider.value = min(_LEVELS, key=lambda levels: abs(levels - trial.levels))
        try:
            complete = self._state.complete_trial()
        except (NothingToShowError, TensorlabError):
            return
        assert isinstance(complete, FakeTrial)
        for field, bound in zip(self._bounds, complete.bounds, strict=True):
            field.value = bound


def _including(options: Any, value: str) -> list[str]:
    return list(dict.fromkeys([*options, value]))
