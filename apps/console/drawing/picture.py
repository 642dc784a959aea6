"""This module measures and places nodes and arrows for the template that writes the SVG."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from apps.console.drawing.layout import Layout, Link, Point, Route, Size, arrange
from ctxmesh.cli.terminal.text import one_line

MAX_LABEL_LENGTH = 26
_LETTER_WIDTH = 6.6
_HEAD = 7
MAX_CAPTION_LENGTH = 48
"""The length of the detail of a node that holds graphs, which is wide anyway."""
_NODE_HEIGHT = 44
_PADDING = 8
_GRAPHS_IN_A_ROW = 4


@dataclass(frozen=True)
class Node:
    name: str
    detail: str = ""
    icon: str = ""
    classes: str = ""
    link: str = ""
    tip: str = ""
    inside: Sequence["Graph"] = ()
    """The graphs that are drawn within it, side by side."""


@dataclass(frozen=True)
class Arrow:
    source: str
    target: str
    label: str = ""
    classes: str = ""
    tip: str = ""


@dataclass(frozen=True)
class Graph:
    nodes: Sequence[Node]
    arrows: Sequence[Arrow]


@dataclass(frozen=True)
class Box:
    text: str
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Stroke:
    arrow: Arrow
    line: str
    head: str
    label: Box | None


@dataclass(frozen=True)
class Layer:
    """One graph, in the coordinates of the whole picture."""

    ground: Box | None
    """The box that it stands in, unless it is the outermost."""
    nodes: list[tuple[Node, Box, str]]
    """Each node comes with its box, and its detail cut to fit."""
    strokes: list[Stroke]


@dataclass(frozen=True)
class Picture:
    width: int
    height: int
    layers: list[Layer]
    """Each comes after the one that it is drawn within."""


def draw(graph: Graph) -> Picture:
    whole = _Arranged(graph)
    return Picture(round(whole.size[0]), round(whole.size[1]), list(whole.layers((0, 0), None)))


class _Arranged:
    """A graph that has been laid out. No arrow leaves a node's inside, so that is laid out first, and on its own."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._frames = {node.name: _Frame(node) for node in graph.nodes}
        links = [Link(arrow.source, arrow.target, _label_size(arrow.label)) for arrow in graph.arrows]
        self._layout: Layout = arrange({name: frame.size for name, frame in self._frames.items()}, links)
        self.size = self._layout.size

    def layers(self, origin: Point, ground: Box | None) -> Iterator[Layer]:
        graph, layout = self._graph, self._layout
        nodes = [
            (node, _box(node.name, _moved(layout.centres[node.name], origin), frame.size), _detail(node))
            for node, frame in zip(graph.nodes, self._frames.values(), strict=True)
        ]
        strokes = [_stroke(arrow, route, origin) for arrow, route in zip(graph.arrows, layout.routes, strict=True)]
        yield Layer(ground, nodes, strokes)
        for node, box, _ in nodes:
            yield from self._frames[node.name].layers(box)


class _Frame:
    """The box of a node: its name and detail, and below them its graphs in rows."""

    def __init__(self, node: Node) -> None:
        inside = [_Arranged(graph) for graph in node.inside]
        self._rows = [inside[start : start + _GRAPHS_IN_A_ROW] for start in range(0, len(inside), _GRAPHS_IN_A_ROW)]
        text_width = 50 + _LETTER_WIDTH * max(9, len(_fit(node.name)) * 1.15, len(_detail(node)) * 0.9)
        width = max([text_width, *map(_row_width, self._rows)])
        self.size: Size = width, _NODE_HEIGHT + sum(_row_height(row) + _PADDING for row in self._rows)

    def layers(self, box: Box) -> Iterator[Layer]:
        top: float = box.y + _NODE_HEIGHT
        for row in self._rows:
            left: float = box.x + _PADDING
            spare, height = (box.width - _row_width(row)) / len(row), _row_height(row)
            for graph in row:
                width = graph.size[0] + spare
                ground = Box("", round(left), round(top), round(width), round(height))
                yield from graph.layers((left + spare / 2, top), ground)
                left += width + _PADDING
            top += height + _PADDING


def _row_width(row: list[_Arranged]) -> float:
    return _PADDING + sum(graph.size[0] + _PADDING for graph in row)


def _row_height(row: list[_Arranged]) -> float:
    return max(graph.size[1] for graph in row)


def _fit(text: str) -> str:
    return one_line(text, MAX_LABEL_LENGTH)


def _detail(node: Node) -> str:
    return one_line(node.detail, MAX_CAPTION_LENGTH if node.inside else MAX_LABEL_LENGTH)


def _label_size(label: str) -> Size:
    return (12 + _LETTER_WIDTH * len(_fit(label)), 18) if label.strip() else (0, 0)


def _box(text: str, centre: Point, size: Size) -> Box:
    return Box(
        _fit(text), round(centre[0] - size[0] / 2), round(centre[1] - size[1] / 2), round(size[0]), round(size[1])
    )


def _moved(point: Point, by: Point) -> Point:
    return point[0] + by[0], point[1] + by[1]


def _stroke(arrow: Arrow, route: Route, origin: Point) -> Stroke:
    *points, (x, y) = [_moved(point, origin) for point in route.points]
    base = y - _HEAD if y > points[-1][1] else y + _HEAD
    curves = (
        f"C{x0:.0f} {(y0 + y1) / 2:.0f} {x1:.0f} {(y0 + y1) / 2:.0f} {x1:.0f} {y1:.0f}"
        for (x0, y0), (x1, y1) in pairwise([*points, (x, base)])
    )
    line = f"M{points[0][0]:.0f} {points[0][1]:.0f}{''.join(curves)}"
    head = f"M{x:.0f} {y:.0f}L{x - 4:.0f} {base:.0f}h8z"
    label = route.label and _box(arrow.label, _moved(route.label, origin), _label_size(arrow.label))
    return Stroke(arrow, line, head, label)
