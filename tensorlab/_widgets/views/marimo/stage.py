"""The one widget that marimo is asked to show."""

from typing import Any

import anywidget
import traitlets

from tensorlab._widgets.views.transport import bundle, styles


class Stage(anywidget.AnyWidget):  # type: ignore[misc]
    """Draws a tree of widgets from their models, which marimo keeps in step like any other."""

    root = traitlets.Unicode().tag(sync=True)

    def __init__(self, root: Any) -> None:
        self._esm, self._css = bundle("marimo/stage"), styles("marimo/stage")
        super().__init__(root=root.model_id)
