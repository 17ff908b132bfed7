"""What has been typed into fields. While one of them is wrong, nothing runs on its old value."""

from collections.abc import Callable
from typing import NamedTuple

from tensorlab._core.errors import ArgumentError, TensorlabError


class _Refused(NamedTuple):
    text: str
    accept: Callable[[str], object]


class Entries:
    """Fields go by their label, so that those in several tabs are one."""

    def __init__(self, announce: Callable[[], None]) -> None:
        self._announce = announce
        self._refused: dict[str, _Refused] = {}

    @property
    def are_valid(self) -> bool:
        return not self._refused

    def refused_text(self, label: str) -> str | None:
        return self._refused[label].text if label in self._refused else None

    def enter(self, label: str, text: str, accept: Callable[[str], object]) -> None:
        self.forget(label)
        try:
            accept(text)
        except TensorlabError as error:
            self._refused[label] = _Refused(text, accept)
            self._announce()
            raise ArgumentError(f"{label}: {error}") from error

    def forget(self, label: str) -> None:
        """The value has been set in some other way."""
        if self._refused.pop(label, None):
            self._announce()

    def require_valid(self) -> None:
        """Each wrong entry is tried again, as a missing file may be there by now."""
        for label, (text, accept) in list(self._refused.items()):
            self.enter(label, text, accept)
