"""Laying out a directed graph from top to bottom.

Networks are long paths with short branches. So each path is kept straight and put as near to its
neighbors as there is room, longest first, and a long edge gets a free lane of its own. Unlike the
usual method, this needs no dummy node for each rank that an edge crosses.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorlab._core.dtypes import Array

_RANK_GAP, _NODE_GAP, _LANE = 32, 18, 14


class Link(NamedTuple):
    source: int
    target: int
    bundle: int
    """Links of one bundle leave their source together, and share a lane."""


class Placement(NamedTuple):
    boxes: Array
    """Each node's left, top, width and height."""
    routes: Array
    """Each link's start x and y, its lane's x, top and bottom, and its end x and y."""


def place(sizes: Sequence[tuple[float, float]], links: Sequence[Link]) -> Placement:
    """Nodes must be in topological order; a link that runs against it is drawn, but not obeyed."""
    parents: list[list[int]] = [[] for _ in sizes]
    children: list[list[int]] = [[] for _ in sizes]
    for source, target in dict.fromkeys(link[:2] for link in links if link.source < link.target):
        parents[target].append(source)
        children[source].append(target)
    ranks = _ranks(parents, children)
    room = _Room(max(ranks, default=0) + 1)
    centers: dict[int, float] = {}
    for path in _paths(ranks, children):
        near = [centers[n] for node in path for n in parents[node] + children[node] if n in centers]
        width = max(sizes[node][0] for node in path) + _NODE_GAP
        x = room.take(range(ranks[path[0]], ranks[path[-1]] + 1), width, near[0] if near else 0)
        centers.update(dict.fromkeys(path, x))

    width, height = np.array(sizes, float).reshape(-1, 2).T
    rank_heights = np.zeros(len(room.taken))
    np.maximum.at(rank_heights, np.array(ranks, int), height)
    tops = np.concatenate([[0], np.cumsum(rank_heights + _RANK_GAP)])
    middle = np.array([centers[node] for node in range(len(sizes))])
    boxes = np.stack([middle - width / 2, tops[ranks], width, height], axis=1)
    return Placement(boxes, _routes(links, ranks, boxes.tolist(), tops.tolist(), room))


def _ranks(parents: list[list[int]], children: list[list[int]]) -> list[int]:
    ranks: list[int] = []
    is_feeder: list[bool] = []
    for above in parents:
        ranks.append(max((ranks[parent] + 1 for parent in above), default=0))
        is_feeder.append(all(is_feeder[parent] and len(children[parent]) == 1 for parent in above))
    # What only leads up to its readers, such as a layer's own cache, moves down to them.
    for node in reversed(range(len(ranks))):
        if is_feeder[node] and children[node]:
            ranks[node] = min(ranks[child] for child in children[node]) - 1
    return ranks


def _paths(ranks: list[int], children: list[list[int]]) -> Iterator[list[int]]:
    """Runs of nodes on consecutive ranks that cover the graph, the most central first."""
    below = [0] * len(ranks)
    for node in reversed(range(len(ranks))):
        below[node] = max((below[child] + 1 for child in children[node]), default=0)
    unplaced = set(range(len(ranks)))
    for node in sorted(unplaced, key=lambda node: (-ranks[node] - below[node], ranks[node])):
        path, options = [], [node] if node in unplaced else []
        while options:
            path.append(step := max(options, key=below.__getitem__))
            unplaced.remove(step)
            options = [n for n in children[step] if n in unplaced and ranks[n] == ranks[step] + 1]
        if path:
            yield path


def _routes(
    links: Sequence[Link],
    ranks: list[int],
    boxes: list[list[float]],
    tops: list[float],
    room: "_Room",
) -> Array:
    def center(node: int) -> float:
        return boxes[node][0] + boxes[node][2] / 2

    crossed: dict[tuple[int, int], range] = {}
    for source, target, bundle in links:
        between = range(ranks[source] + 1, ranks[target])
        crossed[source, bundle] = max(crossed.get((source, bundle), between), between, key=len)
    shortest_first = sorted(crossed.items(), key=lambda item: len(item[1]))
    lanes = {key: room.take(span, _LANE, center(key[0])) for key, span in shortest_first if span}

    routes = []
    for source, target, bundle in links:
        start = center(source), boxes[source][1] + boxes[source][3]
        first, last = ranks[source] + 1, ranks[target]
        # A short link waits, straight, for its rank's tallest node to end.
        lane = start[0], start[1], tops[first] - _RANK_GAP
        if last > first:
            lane = lanes[source, bundle], tops[first], tops[last] - _RANK_GAP
        reach = boxes[target][2] * 0.35
        end = center(target) + max(-reach, min(reach, (lane[0] - center(target)) / 2))
        routes.append((*start, *lane, end, boxes[target][1]))
    return np.array(routes, float).reshape(-1, 7)


class _Room:
    """The stretches of each rank that are in use, in order and merged where they touch."""

    def __init__(self, ranks: int) -> None:
        self.taken: list[list[tuple[float, float]]] = [[] for _ in range(ranks)]

    def take(self, ranks: range, width: float, wanted: float) -> float:
        """Claim a column that is free on all these ranks, and return its center."""
        half = width / 2
        blocked = sorted({stretch for rank in ranks for stretch in self.taken[rank]})
        right = left = wanted
        for low, high in blocked:
            if low - half < right < high + half:
                right = high + half
        for low, high in sorted(blocked, key=lambda stretch: -stretch[1]):
            if low - half < left < high + half:
                left = low - half
        x = right if right - wanted <= wanted - left else left
        for rank in ranks:
            _insert(self.taken[rank], x - half, x + half)
        return x


def _insert(stretches: list[tuple[float, float]], low: float, high: float) -> None:
    first = last = bisect_left(stretches, (low, high))
    if first and stretches[first - 1][1] > low - _LANE:
        first -= 1
        low = stretches[first][0]
    if last < len(stretches) and stretches[last][0] < high + _LANE:
        high = stretches[last][1]
        last += 1
    stretches[first:last] = [(low, high)]
