"""A path, a button that writes there, and one that downloads instead."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tensorlab._core.errors import ArgumentError
from tensorlab._formats.files import as_path
from tensorlab._widgets.controls.kit import Kit, show_if
from tensorlab._widgets.events import Events, Message
from tensorlab._widgets.outputs import Output
from tensorlab._widgets.views.chrome.download import DownloadView


def unquoted(path: str) -> str:
    """File managers copy a path with quotes around it."""
    return path.strip().strip("\"'")


class FileControls:
    """`write` gets an `Output`. It is not called for an existing file until the user agrees.

    `named` hears of each name that the user types. `beside` are controls that follow the name.
    """

    def __init__(
        self,
        kit: Kit,
        state: Events,
        verb: str,
        write: Callable[[Output], None],
        *classes: str,
        companions: Callable[[Path], list[Path]] = lambda path: [],
        named: Callable[[str], None] = lambda name: None,
        beside: Sequence[Any] = (),
    ) -> None:
        self._state = state
        self._write = write
        self._companions = companions
        self._named = named
        self._suggested = ""
        self._asked_about: Path | None = None
        self._download = kit.own(DownloadView(state))
        self.path = kit.input(
            "Text", self._retyped, "path", placeholder="path", continuous_update=False
        )
        kit.on_enter(self.path, self._write_if_new)
        self._go = kit.button(
            verb, self._write_if_new, *classes, tooltip="Write on the kernel's machine"
        )
        self._overwrite = kit.button("Overwrite", self._write_anyway, "danger", "hidden")
        self._keep = kit.button("Keep", self._keep_old, "hidden")
        fetch = kit.button(
            "", self._fetch, "download-button", icon="download", tooltip="Download to this computer"
        )
        parts = [self.path, *beside, self._go, self._overwrite, self._keep, fetch, self._download]
        self.widget: Any = kit.group(parts, f"files-{verb.lower()}")

    def suggest(self, name: str) -> None:
        """Fill in a name, unless the user has typed another."""
        if self.path.value in ("", self._suggested):
            self.path.value = name
            self._ask(None)
        self._suggested = name

    def rename(self, name: str) -> None:
        """Adjust the name, whether it was typed or suggested."""
        if self.path.value == self._suggested:
            self._suggested = name
        self.path.value = name

    def _retyped(self, text: str) -> None:
        self._ask(None)
        self._named(unquoted(text))

    def _typed(self) -> Path:
        text = unquoted(self.path.value)
        if not Path(text).name:
            raise ArgumentError("type a file name first")
        return as_path(text)

    def _write_if_new(self) -> None:
        path = self._typed()
        taken = [file for file in (path, *self._companions(path)) if file.exists()]
        if not taken:
            return self._write(Output(path))
        self._ask(path)
        return self._state.say(Message("warning", f"{taken[0]} exists. Overwrite it, or keep it?"))

    def _write_anyway(self) -> None:
        path = self._asked_about  # None if the name was changed just before the click
        self._ask(None)
        return self._write(Output(path)) if path else self._write_if_new()

    def _keep_old(self) -> None:
        self._ask(None)
        self._state.say(Message("note", "Nothing was written. Type another name."))

    def _ask(self, about: Path | None) -> None:
        self._asked_about = about
        show_if(about, self._overwrite, self._keep)
        show_if(not about, self._go)

    def _fetch(self) -> None:
        name = Path(self._typed().name)
        self._write(Output(name, self._download.new_folder() / name, self._download.offer))
