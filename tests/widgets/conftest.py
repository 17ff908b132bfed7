"""The inspector without a browser: real widgets, whose messages are caught here."""

import json
import sys
from types import ModuleType

import numpy as np
import pytest


class Driver:
    """Finds controls by their `tl-` class and views by their module, as the browser tests do."""

    def __init__(self, ui):
        self.ui, self.state = ui, ui._state
        self.state.jobs.in_background = False
        self._frames, self._answers = {}, []

    def widgets(self, root=None):
        root = root or self.ui
        if "tl-hidden" not in root._dom_classes:
            yield root
            for child in getattr(root, "children", ()):
                yield from self.widgets(child)

    def control(self, name, root=None):
        [found] = [w for w in self.widgets(root) if f"tl-{name}" in w._dom_classes]
        return found

    def set(self, name, value):
        self.control(name).value = value

    def enter(self, name, text, root=None):
        """Type into a field, and press Enter."""
        field = self.control(name, root)
        field.value = text
        field._handle_custom_msg({"event": "submit"}, [])

    def press(self, text, root=None):
        buttons = (w for w in self.widgets(root) if hasattr(w, "click"))
        [button] = [w for w in buttons if text in (w.description, w.icon)]
        assert not button.disabled
        button.click()

    def write(self, verb, path, button=None):
        files = self.control(f"files-{verb.lower()}")
        self.control("path", files).value = str(path)
        self.press(button or verb, files)

    def call(self, view, name, **args):
        """Send a request as a view's module would, and return the kernel's result."""
        view = self.control(f"holds-{view}") if isinstance(view, str) else view
        self._answers.clear()
        for other in self.widgets():
            if hasattr(other, "module"):
                other.send = self._receive
        view._handle_custom_msg({"id": "test", "call": name, "args": args}, [])
        [answer] = [message for message in self._answers if "id" in message]
        return answer.get("result")

    def _receive(self, content, buffers):
        assert len(json.dumps(content, allow_nan=False)) + sum(map(len, buffers)) < 2e6
        self._answers.append(message := decoded(content, buffers))
        for parcel in message["frames"]:
            self._frames |= dict.fromkeys(parcel["to"], parcel["frame"])

    def frame(self, module, exact=True):
        """What a view shows now."""
        self.call(module, "resize", client=module, width=1000, height=300)
        if exact:
            self.call(module, "refine")
        return self.pushed(module)

    def pushed(self, module):
        """The last frame that a view was sent."""
        return self._frames[module]

    @property
    def message(self):
        return self.state.message


def decoded(value, buffers):
    match value:
        case {"$array": kind, "at": at}:
            return np.frombuffer(buffers[at], kind)
        case {"$number": text}:
            return float(text)
        case dict():
            return {key: decoded(item, buffers) for key, item in value.items()}
        case list():
            return [decoded(item, buffers) for item in value]
    return value


@pytest.fixture
def drive(tmp_path, monkeypatch):
    """Makes a `Driver` for a widget, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    opened = []

    def make(ui):
        opened.append(ui)
        return Driver(ui)

    yield make
    for ui in opened:
        ui.close()


@pytest.fixture(autouse=True)
def _empty_notebook(monkeypatch):
    """The Code tab avoids the notebook's variables, and IPython's tests leave some behind."""
    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
