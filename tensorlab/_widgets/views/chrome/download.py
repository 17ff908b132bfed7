"""Handing a file to the browser, for kernels on another machine."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from tensorlab._formats.files import file_errors
from tensorlab._widgets.events import Events
from tensorlab._widgets.views.base import Frame, View

_CHUNK = 1 << 20


class DownloadView(View[Events]):
    """Draws nothing. The browser pulls the file a chunk at a time, so that no message is large."""

    module = "chrome/download"

    def __init__(self, state: Events) -> None:
        super().__init__(state)
        self._folder: TemporaryDirectory[str] | None = None
        self._file: Path | None = None
        self._is_claimed = False

    def new_folder(self) -> Path:
        """An empty place to write what is to be offered."""
        self._discard()
        self._folder = TemporaryDirectory(prefix="tensorlab-")
        (folder := Path(self._folder.name, "files")).mkdir()
        return folder

    def offer(self, path: Path) -> str:
        """Send `path`, or a zip if more than that one file was written. Returns its name."""
        if not path.is_file() or len(list(path.parent.iterdir())) > 1:
            inside = path if path.is_dir() else path.parent  # an index must be at the zip's top
            path = Path(shutil.make_archive(str(path.parents[1] / path.name), "zip", inside))
        self._file, self._is_claimed = path, False
        self.refresh()
        return path.name

    def frame(self, exact: bool) -> Frame:
        return {"name": None if self._is_claimed or not self._file else self._file.name}

    def on_claim(self) -> bool:
        """Of several copies of the widget on screen, only the first to ask gets the file."""
        was_free, self._is_claimed = not self._is_claimed, True
        return was_free

    def on_chunk(self, start: int) -> bytes | None:
        """The next bytes; none at the end, and None if the file has been withdrawn."""
        if self._file is None or not self._is_claimed:
            return None
        with file_errors(self._file), self._file.open("rb") as file:
            file.seek(start)
            chunk = file.read(_CHUNK)
        if not chunk:
            self._discard()
        return chunk

    def _discard(self) -> None:
        if self._folder:
            self._folder.cleanup()
        self._folder = self._file = None
