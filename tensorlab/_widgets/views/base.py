"""What every view stands on: data stays in the kernel, and the browser gets a frame at a time."""

from typing import Any, ClassVar, Generic, TypeVar
from weakref import WeakKeyDictionary

import anywidget

from tensorlab._core.errors import collecting_warnings
from tensorlab._widgets.events import Events, Message, NothingToShowError, Topic, explain
from tensorlab._widgets.views.transport import bundle, encode, styles

Frame = dict[str, Any]
"""All that a view draws. With `"draft": True`, the browser asks for the exact one when idle."""

S = TypeVar("S", bound=Events)

_FULL_MESSAGE = 400_000  # bytes of arrays, after which further frames go in the next one


class View(anywidget.AnyWidget, Generic[S]):  # type: ignore[misc]
    """A drawing, made by `<module>.js` from the frames of `frame`, and styled by `<module>.css`.

    `send("zoom", {...})` in the module calls `on_zoom(...)` here, and resolves to its result.
    A new frame follows a change in one of `topics`, or `refresh`. Hidden views get none.
    """

    module: ClassVar[str]
    topics: ClassVar[tuple[Topic, ...]] = ()
    shared_styles: ClassVar[tuple[str, ...]] = ()

    def __init__(self, state: S) -> None:
        self._esm = bundle(self.module)
        self._css = styles(*self.shared_styles, self.module)
        super().__init__()
        self.state = state
        self.width, self.height = 0, 0
        self._sizes: dict[str, tuple[int, int]] = {}
        self._outbox = _OUTBOXES.setdefault(state, _Outbox())
        self.add_class(f"tl-holds-{self.module.rpartition('/')[2]}")
        self.on_msg(self._receive)
        state.watch(self.topics, self.refresh)

    def frame(self, exact: bool) -> Frame:
        """What to draw now. Unless `exact`, slow parts may be sampled or left out of a draft."""
        raise NotImplementedError

    def refresh(self, exact: bool = False) -> None:
        if self.width:
            with self.state.batch():
                self._outbox.views[self] = exact
                self.state.afterwards(self._outbox.flush)

    def on_resize(self, client: str, width: int, height: int) -> None:
        """One widget can be on screen twice; it is hidden only when every copy is."""
        self._sizes.pop(client, None)
        if width:
            self._sizes[client] = width, height
        self.width, self.height = next(reversed(self._sizes.values()), (0, 0))
        self.refresh()

    def on_refine(self) -> None:
        self.refresh(exact=True)

    def _receive(self, _: object, request: dict[str, Any], buffers: object) -> None:
        answer = {"id": request["id"]}
        with self.state.attempt():
            self._outbox.answer = self, answer
            self.state.afterwards(self._outbox.flush)
            answer["result"] = getattr(self, f"on_{request['call']}")(**request["args"])

    def _guarded_frame(self, exact: bool) -> Frame:
        try:
            with collecting_warnings() as warnings:
                frame = self.frame(exact)
        except NothingToShowError as reason:
            return {"empty": str(reason)}
        except Exception as error:
            return {"error": explain(error)}
        said = self.state.message
        if warnings and not (said and said.kind == "error"):  # the outcome of a click stays too
            lines = dict.fromkeys([*(said.text.split("\n") if said else ()), *warnings])
            self.state.say(Message("warning", "\n".join(lines)))
        return frame


class _Outbox:
    """All frames that follow from one click travel together, so that the page is painted once."""

    def __init__(self) -> None:
        self.views: dict[View[Any], bool] = {}
        self.answer: tuple[View[Any], dict[str, Any]] | None = None

    def flush(self) -> None:
        views, self.views = self.views, {}
        (carrier, answer), self.answer = self.answer or (next(iter(views)), {}), None
        frames: list[Any] = []
        buffers: list[bytes] = []
        for view, exact in views.items():
            if sum(map(len, buffers)) > _FULL_MESSAGE:
                carrier.send({"frames": frames}, buffers)
                frames, buffers = [], []
            frames.append(
                encode({"to": view._sizes.keys(), "frame": view._guarded_frame(exact)}, buffers)
            )
        carrier.send({**encode(answer, buffers), "frames": frames}, buffers)


_OUTBOXES: WeakKeyDictionary[Events, _Outbox] = WeakKeyDictionary()
