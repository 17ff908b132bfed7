"""How views hear of changes, and how the outcome of a click reaches the user."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from tensorlab._core.errors import TensorlabError, collecting_warnings
from tensorlab._widgets.advice import for_clicks
from tensorlab._widgets.entries import Entries

Topic = Literal[
    "model",
    "selection",
    "subject",
    "mode",
    "trial",
    "dump",
    "filter",
    "measurements",
    "sample",
    "budget",
    "choices",
    "entries",
    "status",
    "code",
    "tab",
    "steps",
]
"""What can change.

`model` is the working copy, `subject` what the tensor views draw, `trial` the quantize settings,
`choices` the scope, activations and target, `entries` which fields are wrong, `steps` those of
Optimize, and `measurements` the data, the reference and all that was measured with them.
"""


class Message(NamedTuple):
    kind: Literal["done", "note", "warning", "error"]
    text: str


class NothingToShowError(Exception):
    """Raised in place of a drawing, with a sentence that says what to do next."""


class Events:
    """The part of a state that its views listen to."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # clicks, cells and jobs each arrive on their own thread
        self.message: Message | None = None
        self.entries = Entries(lambda: self.changed("entries"))
        self._listeners: list[tuple[frozenset[Topic], Callable[[], None]]] = []
        self._changed: set[Topic] = set()
        self._afterwards: set[Callable[[], None]] = set()
        self._depth = 0

    def watch(self, topics: Iterable[Topic], listener: Callable[[], None]) -> None:
        self._listeners.append((frozenset(topics), listener))

    def changed(self, *topics: Topic) -> None:
        with self.batch():
            self._changed.update(topics)

    def afterwards(self, action: Callable[[], None]) -> None:
        """Do something once, when every listener has heard of the changes in this batch."""
        with self.batch():
            self._afterwards.add(action)

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Hold the state, and call each listener once, at the end."""
        with self.lock:
            self._depth += 1
            try:
                yield
            finally:
                try:
                    while self._depth == 1 and (self._changed or self._afterwards):
                        (self._notify if self._changed else self._afterwards.pop())()
                finally:
                    self._depth -= 1

    def _notify(self) -> None:
        changed, self._changed = self._changed, set()
        for topics, listener in list(self._listeners):
            if topics & changed:
                listener()

    def say(self, message: Message | None) -> None:
        message = message and message._replace(text=for_clicks(message.text))
        if message != self.message:
            self.message = message
            self.changed("status")

    def forget_failure(self) -> None:
        """A complaint goes once the user has moved on; the report of a success stays."""
        if self.message and self.message.kind != "done":
            self.say(None)

    @contextmanager
    def attempt(self, earlier_warnings: Iterable[str] = ()) -> Iterator[None]:
        """Act for the user. Errors and warnings become the message: no cell is there for them."""
        with self.batch(), collecting_warnings() as warnings:
            before = self.message
            try:
                yield
            except Exception as error:
                self.say(Message("error", explain(error)))
                return
            if sentences := list(dict.fromkeys([*earlier_warnings, *warnings])):
                report = [self.message.text] if self.message and self.message is not before else []
                self.say(Message("warning", "\n".join([*report, *sentences])))

    def close(self) -> None:
        self._listeners.clear()


def explain(error: Exception) -> str:
    if isinstance(error, TensorlabError | NothingToShowError):
        return for_clicks(str(error))
    return f"Unexpected {type(error).__name__}: {error}"
