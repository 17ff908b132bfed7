"""Stock ipywidgets, made in the inspector's style and wired to its state."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ipywidgets

from tensorlab._widgets.events import Events, Topic


class Kit:
    """Makes the widgets of one inspector, and closes them all when that is closed."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._made: list[Any] = []
        self._is_showing = False
        self._layout = ipywidgets.Layout()  # shared: each one is a message to the browser

    def own(self, widget: Any) -> Any:
        self._made.append(widget)
        return widget

    def make(self, kind: str, *classes: str, **traits: Any) -> Any:
        styled = [f"tl-{name}" for name in classes]
        stock = getattr(ipywidgets, kind)
        if "tooltip" in traits:
            traits[_tooltip_trait(stock)] = traits.pop("tooltip")
        return self.own(stock(layout=self._layout, _dom_classes=styled, **traits))

    def row(self, children: Iterable[Any], *classes: str) -> Any:
        return self.make("HBox", "row", *classes, children=list(children))

    def group(self, children: Iterable[Any], *classes: str) -> Any:
        return self.make("HBox", "group", *classes, children=list(children))

    def column(self, children: Iterable[Any], *classes: str) -> Any:
        return self.make("VBox", *classes, children=list(children))

    def button(self, text: str, action: Callable[[], object], *classes: str, **traits: Any) -> Any:
        button = self.make("Button", *classes, description=text, **traits)
        button.on_click(lambda _: self._act(action))
        return button

    def input(
        self, kind: str, action: Callable[[Any], object], *classes: str, **traits: Any
    ) -> Any:
        """A widget whose new `value` goes to `action`, when it is the user who changed it."""
        widget = self.make(kind, *classes, **traits)
        widget.observe(lambda change: self._act(lambda: action(change["new"])), "value")
        return widget

    def field(
        self,
        label: str,
        accept: Callable[[str], object],
        *classes: str,
        shown: Callable[[], str],
        topics: Iterable[Topic],
        then: Callable[[], object] = lambda: None,
        **traits: Any,
    ) -> Any:
        """Text that `accept` takes or refuses, and that Enter follows with `then`.

        A refused text stays in the field, marked, and nothing runs until it is put right.
        """
        entries = self._events.entries

        def enter(text: str) -> None:
            entries.enter(label, text, accept)

        def submit() -> None:
            enter(widget.value)
            then()

        def show() -> None:
            refused = entries.refused_text(label)
            widget.value = shown() if refused is None else refused
            (widget.remove_class if refused is None else widget.add_class)("tl-invalid")

        widget = self.input("Text", enter, *classes, continuous_update=False, **traits)
        self.on_enter(widget, submit)
        self.follow([*topics, "entries"], show)
        return widget

    def on_enter(self, text: Any, action: Callable[[], object]) -> None:
        def receive(_: object, message: object, buffers: object) -> None:
            if message == {"event": "submit"}:
                self._act(action)

        text.on_msg(receive)

    def follow(self, topics: Iterable[Topic], show: Callable[[], None]) -> None:
        """Keep controls in step with the state, from now on."""

        def listener() -> None:
            with self._showing():
                show()

        listener()
        self._events.watch(topics, listener)

    def close(self) -> None:
        for widget in self._made:
            for part in (getattr(widget, "style", None), widget.layout, widget):
                if part is not None:
                    part.close()
        self._made.clear()

    def _act(self, action: Callable[[], object]) -> None:
        with self._events.lock:
            if not self._is_showing:
                with self._events.attempt():
                    action()

    @contextmanager
    def _showing(self) -> Iterator[None]:
        before, self._is_showing = self._is_showing, True
        try:
            yield
        finally:
            self._is_showing = before


def show_if(condition: object, *widgets: Any) -> None:
    """Hide widgets, rather than remove them, so that they keep their place and their scrolling."""
    for widget in widgets:
        (widget.remove_class if condition else widget.add_class)("tl-hidden")


def set_options(menu: Any, options: Sequence[Any], value: Any) -> None:
    """Give a dropdown its options, each a value or `(label, value)`, and pick one."""
    with menu.hold_sync():
        if tuple(menu.options) != tuple(options):
            menu.options = options
        menu.value = value


def set_tooltip(widget: Any, text: str) -> None:
    setattr(widget, _tooltip_trait(type(widget)), text)


def _tooltip_trait(stock: type) -> str:
    """In ipywidgets 7 only a button has `tooltip`."""
    return "tooltip" if hasattr(stock, "tooltip") else "description_tooltip"
