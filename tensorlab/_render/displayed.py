"""The tensor on display, and what it is being compared with."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from tensorlab._compute.threads import stream
from tensorlab._core.data import TensorData
from tensorlab._render import pieces
from tensorlab._render.pieces import Patch, Positions, Region

Preview = Callable[[TensorData], TensorData]
"""A quantization that is being tried out."""

EXACT_LIMIT = 1 << 17
"""Up to this many values are always drawn exactly."""

DRAFT_SIZE = 1 << 16


class Reading(NamedTuple):
    """A subject's values, either all of them or a sample."""

    original: TensorData
    other: TensorData | None
    positions: Positions | None = None
    """Where a sample was taken; None if nothing is left out."""

    @property
    def tensors(self) -> tuple[TensorData, ...]:
        return (self.original,) if self.other is None else (self.original, self.other)

    @property
    def is_sample(self) -> bool:
        return self.positions is not None

    def pieces(self, region: Region | None = None) -> Iterator[Patch]:
        """Pieces that hold at least the region."""
        if self.positions is not None:
            return iter([Patch(self.positions, tuple(tensor.real() for tensor in self.tensors))])
        shape = self.original.shape
        boxes = pieces.covering(shape, region or pieces.whole(shape))
        return stream(lambda box: pieces.piece_at(self.tensors, box), boxes)


class Displayed:
    """A tensor, alone, or beside a fixed `other`, or beside the result of a `trial`."""

    def __init__(
        self,
        data: TensorData,
        summary: Mapping[Any, Any],
        *,
        other: TensorData | None = None,
        trial: Preview | None = None,
        titles: tuple[str, str] = ("Original", "Quantized"),
    ) -> None:
        self.data = data
        self.summary = summary
        """The tensor's row of statistics, which is exact even for a draft."""
        self.titles = titles
        self.is_trial = trial is not None
        self._other = other
        self._trial = trial

    def reading(self, exact: bool, region: Region | None = None) -> Reading:
        """All values if they are asked for or cheap to read, else a sample within the region."""
        shape = self.data.shape
        if exact or self.data.count <= EXACT_LIMIT:
            return self._exact
        if region is None or region == pieces.whole(shape):
            return self._draft
        first, last = pieces.span_of(region, shape)
        is_ready = self._trial is None or "_exact" in vars(self)
        return self._exact if is_ready and last - first <= EXACT_LIMIT else self._sampled(region)

    @cached_property
    def _exact(self) -> Reading:
        return Reading(self.data, self._trial(self.data) if self._trial else self._other)

    @cached_property
    def _draft(self) -> Reading:
        return self._sampled(None)

    def _sampled(self, region: Region | None) -> Reading:
        taken, positions = pieces.sample(self.data, DRAFT_SIZE, region)
        taken = replace(taken, target=self.data.target)
        if self._trial:
            return Reading(taken, self._trial(taken), positions)
        other = self._other and pieces.sample(self._other, DRAFT_SIZE, region)[0]
        return Reading(taken, other, positions)
