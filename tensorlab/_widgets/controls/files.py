"""A path, a button that writes there, and one that downloads instead."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorlab._core.errors import ArgumentError
from tensorlab._formats.files import as_path
from tensorlab._widgets.controls.kit import Kit, show_if
from tensorlab._widgets.events import Events, Message
from tensorlab._widgets.outputs import Output
from tensorlab._widgets.views.chrome.download import DownloadView


class FileControls:
    """`write` gets an `Output`. It is not called for an existing file until the user agrees."""

    def __init__(
        self,
        kit: Kit,
        state: Events,
        verb: str,
        write: Callable[[Output], None],
        *classes: str,
        companions: Callable[[Path], list[Path]] = lambda path: [],
    ) -> None:
        self._state = state
        self._write = write
        self._companions = companions
        self._suggested = ""
        self._download = kit.own(DownloadView(state))
        self.path = kit.input("Text", lambda _: self._ask(False), "path", placeholder="path")
        self._go = kit.button(
            verb, self._write_if_new, *classes, tooltip="Write on the kernel's machine"
        )
        self._overwrite = kit.button("Overwrite", self._write_anyway, "danger", "hidden")
        self._keep = kit.button("Keep", self._keep_old, "hidden")
        fetch = kit.button(
            "", self._fetch, "download-button", icon="download", tooltip="Download to this computer"
        )
        parts = [self.path, self._go, self._overwrite, self._keep, fetch, self._download]
        self.widget: Any = kit.group(parts, f"files-{verb.lower()}")

    def suggest(self, name: str) -> None:
        """Fill in a name, unless the user has typed another."""
        if self.path.value in ("", self._suggested):
            self.path.value = name
            self._ask(False)
        self._suggested = name

    def rename(self, name: str) -> None:
        """Adjust the name, whether it was typed or suggested."""
        if self.path.value == self._suggested:
            self._suggested = name
        self.path.value = name

    def _typed(self) -> Path:
        text = self.path.value.strip().strip("\"'")
        if not Path(text).name:
            raise ArgumentError("type a file name first")
        return as_path(text)

    def _write_if_new(self) -> None:
        path = self._typed()
        taken = [file for file in (path, *self._companions(path)) if file.exists()]
        if not taken:
            return self._write(Output(path))
        self._ask(True)
        return self._state.say(Message("warning", f"{taken[0]} exists. Overwrite it, or keep it?"))

    def _write_anyway(self) -> None:
        self._ask(False)
        self._write(Output(self._typed()))

    def _keep_old(self) -> None:
        self._ask(False)
        self._state.say(Message("note", "Nothing was written. Type another name."))

    def _ask(self, is_asking: bool) -> None:
        show_if(is_asking, self._overwrite, self._keep)
        show_if(not is_asking, self._go)

    def _fetch(self) -> None:
        name = Path(self._typed().name)
        self._write(Output(name, self._download.new_folder() / name, self._download.offer))
