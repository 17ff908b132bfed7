"""The widgets that users get: a model's inspector, and a single tensor's viewer."""

from typing import Any

import pandas as pd
import xarray as xr

from tensorlab._api.model import Model
from tensorlab._arrays.convert import to_data
from tensorlab._core.errors import ArgumentTypeError
from tensorlab._core.keys import KeyLike, shortest_key
from tensorlab._numerics.alignment import in_order_of
from tensorlab._render.formatting import format_shape, plural
from tensorlab._widgets.app import App
from tensorlab._widgets.controls.kit import Kit
from tensorlab._widgets.controls.toolbars import top_bar
from tensorlab._widgets.panels import model_deck, tensor_deck
from tensorlab._widgets.state import InspectorState
from tensorlab._widgets.tensor_state import ViewerState
from tensorlab._widgets.views.chrome.status import StatusView


class Inspector(App[InspectorState]):
    """A model on screen, from `Model.inspect` or `%tl`. Edits go to a working copy, `model`.

    >>> ui = tl.sample().inspect()
    >>> ui.selected = "conv/weight"
    >>> ui.model[ui.selected].shape
    (32, 3, 3, 1)
    """

    def __init__(
        self, model: Model, *, data: Any = None, reference: Any = None, labels: Any = None
    ) -> None:
        if not isinstance(model, Model):
            raise ArgumentTypeError(
                f"the inspector takes a Model, not {type(model).__name__}: use tl.open(path)"
            )
        super().__init__(InspectorState(model, data, reference, labels))

    def _build(self, kit: Kit, state: InspectorState) -> list[Any]:
        status = kit.own(StatusView(state))
        return [top_bar(kit, state), *model_deck(kit, state), status, *tensor_deck(kit, state)]

    @property
    def selected(self) -> KeyLike | None:
        """The selected tensor's name, or `(subgraph, id)` where that is not unique. Takes any key.

        >>> tl.sample().inspect().selected
        'hidden/weight'
        """
        key = self._state.selected
        return None if key is None else shortest_key(self._state.graph, key)

    @selected.setter
    def selected(self, key: KeyLike) -> None:
        self._state.select(key)

    @property
    def model(self) -> Model:
        """The working copy: the inspected model with every edit that has not been undone.

        >>> m = tl.sample()
        >>> m.inspect().model is m
        True
        """
        return self._state.model

    @property
    def stats(self) -> pd.DataFrame:
        """The statistics of the working copy, as Export writes them.

        >>> len(tl.sample().inspect().stats)
        11
        """
        return self.model.stats()

    @property
    def code(self) -> str:
        """Python that makes the same working copy and writes the same files as the clicks did.

        >>> print(tl.sample().inspect().code)
        import tensorlab as tl
        <BLANKLINE>
        original = tl.sample()
        model = original
        """
        return self._state.history.code()

    def __repr__(self) -> str:
        if self._open_state is None:
            return "<tensorlab inspector: closed>"
        graph, edits = self._state.graph, self._state.history.edits
        tensors = plural(sum(len(subgraph.tensors) for subgraph in graph.subgraphs), "tensor")
        return f"<tensorlab inspector: {graph.name}, {tensors}, {plural(edits, 'edit')}>"

    def _still_html(self) -> str:
        return self.model._repr_html_()


class TensorViewer(App[ViewerState]):
    """One tensor on screen, from `.tl.show()`."""

    def __init__(self, array: xr.DataArray, reference: Any = None) -> None:
        dims = tuple(map(str, array.dims))
        other = None if reference is None else in_order_of(to_data(reference), dims)
        super().__init__(ViewerState(array, other))

    def _build(self, kit: Kit, state: ViewerState) -> list[Any]:
        return [*tensor_deck(kit, state), kit.own(StatusView(state))]

    @property
    def tensor(self) -> xr.DataArray:
        """The tensor, quantized if Apply has been pressed."""
        return self._state.array

    def __repr__(self) -> str:
        if self._open_state is None:
            return "<tensorlab viewer: closed>"
        data = self._state.shown().now
        return f"<tensorlab viewer: {data.name!r}, {data.dtype} {format_shape(data.shape)}>"
