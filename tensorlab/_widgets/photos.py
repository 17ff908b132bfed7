"""Photos as the inspector's data, with the preprocessing that can be edited beside them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from tensorlab._core.errors import ArgumentError, collecting_warnings
from tensorlab._core.graph import Graph, Key
from tensorlab._formats.tflite_metadata import Normalization
from tensorlab._ops.entry import entry_of
from tensorlab._render.thumbnails import thumbnail
from tensorlab._runtime.images import Images, Preprocessing, check_preprocessing
from tensorlab._runtime.preprocessing import PhotoReader
from tensorlab._widgets.code import Code, call

Numbers = tuple[float, ...]

_AS_THEY_ARE = Normalization((0,), (1,))


@dataclass(frozen=True, eq=False)
class Photos:
    """`mean` and `std` are the user's. Where one is None, the models may know it."""

    found: Images
    origin: Code
    """The Python for the folder, or for the photos that were given."""
    models: Sequence[Graph]
    """The inspected one first."""
    mean: Numbers | None = None
    std: Numbers | None = None
    resize: str = "crop"
    bgr: bool = False

    @classmethod
    def of(cls, found: Images, origin: Code, models: Sequence[Graph]) -> "Photos":
        normalization, resize, bgr, _ = found._preprocessing
        mean, std = normalization or (None, None)
        return cls(found, origin, models, mean, std, resize, bgr)

    def like(self, earlier: "Photos") -> "Photos":
        """Another folder for the same model is prepared in the same way."""
        return replace(earlier, found=self.found, origin=self.origin, models=self.models)

    @cached_property
    def guess(self) -> tuple[Normalization, str] | None:
        """What `tl.images` takes without `mean` and `std`, and from where."""
        self._reader(_AS_THEY_ARE)  # an input that takes no photos is an error, not a lack
        with suppress(ArgumentError), collecting_warnings() as said:
            normalization = self._reader(None).normalization
            return normalization, said[-1].partition(", from ")[2] if said else "the input's type"
        return None

    @property
    def scaling(self) -> tuple[Numbers | None, Numbers | None]:
        mean, std = self.guess[0] if self.guess else (None, None)
        return self.mean or mean, self.std or std

    def prepared(self) -> tuple[Images, Code] | None:
        """The data and its Python; None until the mean and the std are known."""
        mean, std = self.scaling
        check_preprocessing(mean, std, self.resize, self.bgr, None)
        if not (mean and std):
            return None
        asked = self._asked(Normalization(mean, std))
        self._reader(asked.normalization)
        if asked == self.found._preprocessing:
            return self.found, self.origin
        numbers = {"mean": _plain(mean), "std": _plain(std)}
        resize = None if self.resize == "crop" else self.resize
        others = {"resize": resize, "bgr": self.bgr or None, "size": asked.size}
        code = call("tl.images", self.origin, **numbers, **others)
        return replace(self.found, _preprocessing=asked), code

    def thumbnails(self, numbers: Sequence[int]) -> list[str | None]:
        """Cropped as for the model, in their own colours."""
        read = replace(self, bgr=False)._reader(_AS_THEY_ARE)
        return [thumbnail(read(path), (0, 255)) for path in self.found[list(numbers)]._paths]

    def _asked(self, normalization: Normalization | None) -> Preprocessing:
        return Preprocessing(normalization, self.resize, self.bgr, self.found._preprocessing.size)

    def _reader(self, normalization: Normalization | None) -> PhotoReader:
        (graph, key), *twins = map(_only_input, self.models)
        return PhotoReader(graph, key, self._asked(normalization), twins)


def parse_numbers(text: str) -> Numbers | None:
    try:
        return tuple(map(float, re.findall(r"[^\s,;()\[\]]+", text))) or None
    except ValueError:
        raise ArgumentError(f"{text!r} is not a number, or one for each channel") from None


def spell_numbers(numbers: Numbers | None) -> str:
    return ", ".join(f"{number:.8g}" for number in numbers or ())


def _plain(numbers: Numbers) -> float | Numbers:
    return numbers if numbers[1:] else numbers[0]


def _only_input(graph: Graph) -> tuple[Graph, Key]:
    if len(inputs := entry_of(graph, None).inputs) != 1:
        raise ArgumentError(
            f"photos suit a model with one input, and {graph.name} has {len(inputs)}"
        )
    return graph, inputs[0]
