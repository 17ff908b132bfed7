"""The order in which to widen: at each step, what removes the most noise for what it costs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Width(IntEnum):
    NARROW = 0
    """The type of activations that was asked for."""
    INT16 = 1
    FLOAT = 2


Widths = Mapping[int, Width]
"""By the number of the unit. One that is left out is as it was."""
ByWidth = tuple[float, float, float]

_NEGLIGIBLE = 1e-9


class Unit(NamedTuple):
    """Operators that are widened together, or an input or an output of the model."""

    widths: tuple[Width, ...]
    """Those that it can have, starting with the one that it has."""
    costs: ByWidth
    noises: ByWidth
    """From its weights and its outputs."""
    growth: ByWidth = (0, 0, 0)
    """The bytes that it adds to the file."""
    copies: bool = False
    """Whether it passes values on without rounding them."""
    is_last_resort: bool = False


class Link(NamedTuple):
    """A tensor that goes from one unit to others, and is converted for those of another width."""

    writer: int
    readers: tuple[tuple[int, float], ...]
    """Each with its share of the tensor's effect on the outputs."""
    noises: ByWidth
    """From converting it to each width."""
    costs: ByWidth
    """Half of a conversion from or to each width."""


class Estimate(NamedTuple):
    noise: float
    cost: float


def merged(moves: Iterable[Widths]) -> dict[int, Width]:
    found: dict[int, Width] = {}
    for move in moves:
        found |= {unit: max(width, found.get(unit, width)) for unit, width in move.items()}
    return found


@dataclass(frozen=True)
class Network:
    """A model as units and links, whose noises and costs add up."""

    units: Sequence[Unit]
    links: Sequence[Link]

    def estimate(self, widths: Widths) -> Estimate:
        return self._estimate(widths, range(len(self.units)), range(len(self.links)))

    def growth(self, widths: Widths) -> float:
        return sum(self.units[unit].growth[width] for unit, width in widths.items())

    def order(self, start: Widths, room: float, last_resorts: bool) -> Iterator[Widths]:
        """Moves that each lower the noise, while the file grows by at most `room` bytes."""
        widths, moves = dict(start), self._moves(last_resorts)
        affected = defaultdict(list)
        for at, move in enumerate(moves):
            for unit in self._around(move):
                affected[unit].append(at)
        worths = np.array([self._worth(widths, move) for move in moves] or [0])
        while worths[best := int(worths.argmax())] > 0:
            worths[best], wider = 0, merged([widths, moves[best]])
            if self.growth(wider) <= room:
                widths = wider
                yield moves[best]
                for at in {at for unit in moves[best] for at in affected[unit]}:
                    worths[at] = self._worth(widths, moves[at])

    def _moves(self, last_resorts: bool) -> list[Widths]:
        """A tensor is wide only if both its ends are, so single units alone would gain nothing."""
        groups = [{unit} for unit in range(len(self.units))]
        for link in self.links:
            branches = [self._through_copies(reader) for reader, _ in link.readers]
            groups += [{link.writer, *branch} for branch in (*branches, set().union(*branches))]
        moves: dict[tuple[tuple[int, Width], ...], None] = {}
        for group in groups:
            free = [u for u in sorted(group) if last_resorts or not self.units[u].is_last_resort]
            for least in Width.INT16, Width.FLOAT:
                options = ((u, [w for w in self.units[u].widths[1:] if w >= least]) for u in free)
                moves[tuple((unit, able[0]) for unit, able in options if able)] = None
        return [dict(move) for move in moves if move]

    def _through_copies(self, start: int) -> set[int]:
        found, pending = {start}, [start]
        while pending:
            if self.units[unit := pending.pop()].copies:
                links = (self.links[at] for at in self._links_of[unit])
                new = {r for link in links if link.writer == unit for r, _ in link.readers} - found
                found |= new
                pending += new
        return found

    def _worth(self, widths: Widths, move: Widths) -> float:
        links = {at for unit in move for at in self._links_of[unit]}
        near = {unit: widths[unit] for unit in self._around(move) if unit in widths}
        before, after = (self._estimate(w, move, links) for w in (near, merged([near, move])))
        gain = before.noise - after.noise
        return gain / max(after.cost - before.cost, 1) if gain > _NEGLIGIBLE else 0.0

    def _estimate(self, widths: Widths, units: Iterable[int], links: Iterable[int]) -> Estimate:
        def width(unit: int) -> Width:
            return widths.get(unit, self.units[unit].widths[0])

        noise = cost = 0.0
        for unit in units:
            noise += self.units[unit].noises[width(unit)]
            cost += self.units[unit].costs[width(unit)]
        for link in map(self.links.__getitem__, links):
            held, reads = width(link.writer), [(width(r), share) for r, share in link.readers]
            noise += sum(link.noises[read] * share for read, share in reads if read < held)
            cost += sum(link.costs[held] + link.costs[w] for w in {w for w, _ in reads} - {held})
        return Estimate(noise, cost)

    def _around(self, units: Collection[int]) -> set[int]:
        links = (self.links[at] for unit in units for at in self._links_of[unit])
        return {*units, *(unit for link in links for unit in _ends(link))}

    @cached_property
    def _links_of(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for at, link in enumerate(self.links):
            for unit in _ends(link):
                found[unit].append(at)
        return found


def _ends(link: Link) -> set[int]:
    return {link.writer, *(reader for reader, _ in link.readers)}
