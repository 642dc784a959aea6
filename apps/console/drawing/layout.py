"""This module lays out a directed graph in rows, after Sugiyama: rank, order to spare crossings, then straighten.

Boxes take the even rows. A link holds a slot in each row that it passes, so it never crosses a box, and one of those
slots is as wide as its label.
"""

from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from operator import itemgetter
from random import Random
from statistics import fmean

Point = tuple[float, float]
Size = tuple[float, float]

MARGIN = 8
ACROSS = 18
DOWN = 20
MAX_SLOTS = 5000
"""A graph that needs more has its links drawn straight and without labels."""
_SWEEPS = 4


@dataclass(frozen=True)
class Link:
    source: str
    target: str
    label: Size = (0, 0)


@dataclass(frozen=True)
class Route:
    points: list[Point]
    """The points run from the source to the target."""
    label: Point | None


@dataclass(frozen=True)
class Layout:
    size: Size
    centres: dict[str, Point]
    routes: list[Route]
    """The routes are in the order of the links."""


@dataclass(eq=False)
class _Slot:
    row: int
    size: Size = (0, 0)
    x: float = 0
    y: float = 0
    above: list["_Slot"] = field(default_factory=list)
    below: list["_Slot"] = field(default_factory=list)


def arrange(boxes: Mapping[str, Size], links: Sequence[Link]) -> Layout:
    """Place the boxes and route the links, with the first box on top."""
    slots = {name: _Slot(row, boxes[name]) for name, row in _rank(boxes, links).items()}
    is_routed = sum(abs(slots[link.source].row - slots[link.target].row) for link in links) <= MAX_SLOTS
    chains = [_chain(slots[link.source], slots[link.target], link.label, is_routed) for link in links]

    rows: list[list[_Slot]] = [[] for _ in range(max(slot.row for slot in slots.values()) + 2)]
    for slot in dict.fromkeys([*(slot for chain in chains for slot in chain), *slots.values()]):
        rows[slot.row].append(slot)
    _order(rows)
    width = _straighten(rows)
    heights = [max((slot.size[1] for slot in row), default=0) for row in rows]
    tops = list(accumulate((height + DOWN for height in heights), initial=float(MARGIN)))
    for row, top, height in zip(rows, tops, heights, strict=False):
        for slot in row:
            slot.y = top + height / 2

    ports = _ports(chains)
    routes = [_route(chain, ports[index, 0], ports[index, -1], heights) for index, chain in enumerate(chains)]
    height = max(slot.y + slot.size[1] / 2 for row in rows for slot in row) + MARGIN
    return Layout((width, height), {name: (slot.x, slot.y) for name, slot in slots.items()}, routes)


def _rank(boxes: Mapping[str, Size], links: Sequence[Link]) -> dict[str, int]:
    """Return each box's row, which is below all that lead to it, but for the links that close a cycle."""
    targets: dict[str, list[str]] = {name: [] for name in boxes}
    for link in links:
        targets[link.source].append(link.target)
    seen, finished = set(), []
    for start in boxes:
        stack = [] if start in seen else [(start, iter(targets[start]))]
        seen.add(start)
        while stack:
            name, rest = stack[-1]
            if (target := next((each for each in rest if each not in seen), None)) is None:
                finished.append(stack.pop()[0])
            else:
                seen.add(target)
                stack.append((target, iter(targets[target])))
    order = {name: index for index, name in enumerate(reversed(finished))}
    rows = dict.fromkeys(boxes, 0)
    for name in order:
        for target in targets[name]:
            if order[target] > order[name]:
                rows[target] = max(rows[target], rows[name] + 2)
    return rows


def _chain(source: _Slot, target: _Slot, label: Size, is_routed: bool) -> list[_Slot]:
    step = 1 if target.row > source.row else -1
    rows = [source.row + 1] if source is target else range(source.row + step, target.row, step)
    between = [_Slot(row) for row in rows] if is_routed or source is target else []
    if between:
        between[0].size = label
    chain = [source, *between, target]
    for pair in pairwise(chain):
        upper, lower = sorted(pair, key=lambda slot: slot.row)
        upper.below.append(lower)
        lower.above.append(upper)
    return chain


def _order(rows: list[list[_Slot]]) -> None:
    """Sort each row by the mean place of its slots' neighbours, down and up in turn, and keep the best order seen."""
    place = {slot: (index + 0.5) / len(row) for row in rows for index, slot in enumerate(row)}
    orders, chance = [], Random(0)
    for sweep in range(4 * _SWEEPS + 1):
        for row in reversed(rows) if sweep % 2 else rows:
            for slot in row:
                if neighbours := slot.below if sweep % 2 else slot.above:
                    place[slot] = fmean([place[each] for each in neighbours])
            if sweep:  # ties fall another way each time, which is often what undoes a crossing
                chance.shuffle(row)
            row.sort(key=place.__getitem__)
            place.update((slot, (index + 0.5) / len(row)) for index, slot in enumerate(row))
        orders.append((sum(_crossings(row, place) for row in rows), [row[:] for row in rows]))
    rows[:] = min(orders, key=itemgetter(0))[1]


def _crossings(row: list[_Slot], place: Mapping[_Slot, float]) -> int:
    ends: list[float] = []
    count = 0
    for slot in row:
        for end in sorted(place[each] for each in slot.below):
            count += len(ends) - bisect(ends, end)
            insort(ends, end)
    return count


def _straighten(rows: list[list[_Slot]]) -> float:
    """Move each slot towards its neighbours, and return the width of the whole."""
    for sweep in range(2 * _SWEEPS + 1):
        for row in reversed(rows) if sweep % 2 else rows:
            pulls = [(slot.below if sweep % 2 else slot.above) or [slot] for slot in row]
            _spread(row, [fmean([each.x for each in pull]) for pull in pulls])
    slots = [slot for row in rows for slot in row]
    left = min(slot.x - slot.size[0] / 2 for slot in slots) - MARGIN
    for slot in slots:
        slot.x -= left
    return max(slot.x + slot.size[0] / 2 for slot in slots) + MARGIN


def _spread(row: list[_Slot], wishes: list[float]) -> None:
    """Put each slot as near to its wished position as it can be without overlap. Slots that collide move together."""
    offsets = list(accumulate(((a.size[0] + b.size[0]) / 2 + ACROSS for a, b in pairwise(row)), initial=0.0))
    blocks: list[tuple[float, int]] = []
    for wish, offset in zip(wishes, offsets, strict=False):
        total, length = wish - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / length:
            earlier = blocks.pop()
            total, length = total + earlier[0], length + earlier[1]
        blocks.append((total, length))
    starts = (total / length for total, length in blocks for _ in range(length))
    for slot, start, offset in zip(row, starts, offsets, strict=False):
        slot.x = start + offset


def _ports(chains: list[list[_Slot]]) -> dict[tuple[int, int], Point]:
    """Return where each end of each link meets its box.

    Those on one side are spaced out, in the order of where they go.
    """
    sides: dict[tuple[_Slot, int], list[tuple[float, int, int]]] = defaultdict(list)
    for index, chain in enumerate(chains):
        for end, towards in ((0, chain[1]), (-1, chain[-2])):
            sides[chain[end], 1 if towards.row > chain[end].row else -1].append((towards.x, index, end))
    ports = {}
    for (box, side), ends in sides.items():
        gap = min(20, box.size[0] * 0.8 / len(ends))
        for place, (_, index, end) in enumerate(sorted(ends)):
            ports[index, end] = (box.x + (place - (len(ends) - 1) / 2) * gap, box.y + side * box.size[1] / 2)
    return ports


def _route(chain: list[_Slot], start: Point, end: Point, heights: list[float]) -> Route:
    points = [start]
    for before, slot in pairwise(chain[:-1]):
        half = 0 if chain[0] is chain[-1] else heights[slot.row] / 2 * (1 if slot.row > before.row else -1)
        if half or chain[0] is chain[-1]:  # a row with no height has nothing to go round
            points += [(slot.x, slot.y - half), (slot.x, slot.y + half)]
    has_label = len(chain) > 2 and chain[1].size[0]
    return Route([*points, end], (chain[1].x, chain[1].y) if has_label else None)
