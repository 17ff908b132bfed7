"""Text to read or copy: the code of the session, and the header of a dump."""

from collections.abc import Callable

from tensorlab._widgets.events import Events, Topic
from tensorlab._widgets.views.base import Frame, View

_MOST_CHARACTERS = 200_000


class TextView(View[Events]):
    module = "chrome/text"

    def __init__(
        self, state: Events, text: Callable[[], str], topics: tuple[Topic, ...], *, title: str
    ) -> None:
        super().__init__(state)
        self._text = text
        self._title = title
        state.watch(topics, self.refresh)

    def frame(self, exact: bool) -> Frame:
        text = self._text()
        if len(text) > _MOST_CHARACTERS:
            text = f"{text[:_MOST_CHARACTERS]}\n# ... cut short here"
        return {"title": self._title, "text": text}
