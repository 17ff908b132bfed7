"""The outermost box of a widget: closing it, and its still form for readers without a kernel."""

from base64 import b64encode
from contextlib import suppress
from typing import Any, Generic, TypeVar

import ipywidgets
from IPython import display

from tensorlab._core.errors import ArgumentError, TensorlabError, collecting_warnings
from tensorlab._core.schemes import Scheme
from tensorlab._render.picture import picture_html, picture_png
from tensorlab._widgets.controls.kit import Kit
from tensorlab._widgets.events import NothingToShowError
from tensorlab._widgets.tensor_state import TensorState
from tensorlab._widgets.views.marimo.stage import Stage

S = TypeVar("S", bound=TensorState)

_display: Any = display.display

# Jupyter's own words for a widget without a kernel are "model not found".
_HIDE_MISSING_WIDGET = (
    "<style>.jp-OutputArea-child:has(.tl-still) + .jp-OutputArea-child:not(:has(.tl-app))"
    " { display: none; }</style>"
)
_HINT = "<p><i>This is a still picture. Run the cell for the live widget.</i></p>"


class Snapshot:
    """A widget's still form, which needs no kernel."""

    def __init__(self, bundle: dict[str, str]) -> None:
        self._bundle = bundle

    def __repr__(self) -> str:
        return self._bundle["text/plain"]

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return self._bundle


class App(ipywidgets.VBox, Generic[S]):  # type: ignore[misc]
    def __init__(self, state: S) -> None:
        self._open_state: S | None = state
        self._kit = Kit(state)
        self._stills: list[Any] = []
        super().__init__(self._build(self._kit, state), _dom_classes=["tl-app"])

    def _build(self, kit: Kit, state: S) -> list[Any]:
        raise NotImplementedError

    def _still_html(self) -> str:
        """What stands above the tensor's picture in the still form."""
        return ""

    @property
    def _state(self) -> S:
        if self._open_state is None:
            raise ArgumentError("this widget has been closed: open another")
        return self._open_state

    @property
    def scheme(self) -> Scheme | None:
        """The scheme in the Quantize panel; None while that shows FakeQuantize. Can be set.

        >>> ui = tl.sample().inspect()
        >>> ui.scheme = "int4/block32"
        >>> ui.scheme
        Scheme('int4/block32/sym/minmax')
        """
        return self._state.scheme

    @scheme.setter
    def scheme(self, scheme: str | Scheme) -> None:
        with self._state.batch():
            self._state.set_scheme(scheme)
            self._state.set_mode("Quantize")

    def snapshot(self) -> Snapshot:
        """A still picture to display, which is what a saved notebook shows without a kernel.

        >>> tl.sample().inspect().snapshot()
        <tensorlab inspector: digits.circle...
        """
        bundle = {"text/plain": repr(self), "text/html": self._still_html()}
        with self._state.lock, collecting_warnings(), suppress(NothingToShowError, TensorlabError):
            png = picture_png(self._state.subject)
            bundle["text/html"] += picture_html(self._state.subject, png)
            bundle["image/png"] = b64encode(png).decode()
        return Snapshot({kind: form for kind, form in bundle.items() if form})

    def close(self) -> None:
        """Remove the widget, stop its job, and let go of its model.

        >>> tl.sample().inspect().close()
        """
        if state := vars(self).get("_open_state"):
            state.close()
            self._open_state = None
            for still in filter(None, self._stills):
                still.update({"text/plain": ""}, raw=True)
            self.children = ()
            self._kit.close()
            self.layout.close()
            del self._kit
        super().close()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return {**self._live_bundle(), **self.snapshot()._bundle}

    def _live_bundle(self) -> dict[str, Any]:
        """ipywidgets 7 has no `_repr_mimebundle_` to ask."""
        return {"application/vnd.jupyter.widget-view+json": self.get_view_spec(), "text/plain": ""}

    def _display_(self) -> Any:
        """What marimo shows."""
        return self._kit.own(Stage(self)) if self._open_state else repr(self)

    def _ipython_display_(self) -> None:
        """Two outputs, as Jupyter never falls back on a still form beside a widget's own.

        The live widget hides the still one.
        """
        still, name = dict(self.snapshot()._bundle), self._state.still_class
        html = still.get("text/html", "") + _HINT + _HIDE_MISSING_WIDGET
        still["text/html"] = f'<div class="tl-still {name}">{html}</div>'
        self._stills.append(_display(still, raw=True, display_id=True))
        _display(self._live_bundle(), raw=True)
