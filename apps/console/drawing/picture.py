"""This module measures and places nodes and arrows for the template that writes the SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from apps.console.drawing.layout import Link, Point, Route, Size, arrange
from ctxmesh.cli.terminal.text import one_line

MAX_LABEL_LENGTH = 26
_LETTER_WIDTH = 6.6
_HEAD = 7


@dataclass(frozen=True)
class Node:
    name: str
    detail: str = ""
    icon: str = ""
    classes: str = ""
    link: str = ""
    tip: str = ""


@dataclass(frozen=True)
class Arrow:
    source: str
    target: str
    label: str = ""
    classes: str = ""
    tip: str = ""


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
class Picture:
    width: int
    height: int
    nodes: list[tuple[Node, Box, str]]
    """Each node comes with its box, and its detail cut to fit."""
    strokes: list[Stroke]


def draw(nodes: Sequence[Node], arrows: Sequence[Arrow]) -> Picture:
    sizes = {node.name: _node_size(node) for node in nodes}
    layout = arrange(sizes, [Link(arrow.source, arrow.target, _label_size(arrow.label)) for arrow in arrows])
    return Picture(
        round(layout.size[0]),
        round(layout.size[1]),
        [(node, _box(node.name, layout.centres[node.name], sizes[node.name]), _fit(node.detail)) for node in nodes],
        [_stroke(arrow, route) for arrow, route in zip(arrows, layout.routes, strict=True)],
    )


def _fit(text: str) -> str:
    return one_line(text, MAX_LABEL_LENGTH)


def _node_size(node: Node) -> Size:
    return 50 + _LETTER_WIDTH * max(9, len(_fit(node.name)) * 1.15, len(_fit(node.detail)) * 0.9), 44


def _label_size(label: str) -> Size:
    return (12 + _LETTER_WIDTH * len(_fit(label)), 18) if label.strip() else (0, 0)


def _box(text: str, centre: Point, size: Size) -> Box:
    return Box(
        _fit(text), round(centre[0] - size[0] / 2), round(centre[1] - size[1] / 2), round(size[0]), round(size[1])
    )


def _stroke(arrow: Arrow, route: Route) -> Stroke:
    *points, (x, y) = route.points
    base = y - _HEAD if y > points[-1][1] else y + _HEAD
    curves = (
        f"C{x0:.0f} {(y0 + y1) / 2:.0f} {x1:.0f} {(y0 + y1) / 2:.0f} {x1:.0f} {y1:.0f}"
        for (x0, y0), (x1, y1) in pairwise([*points, (x, base)])
    )
    line = f"M{points[0][0]:.0f} {points[0][1]:.0f}{''.join(curves)}"
    head = f"M{x:.0f} {y:.0f}L{x - 4:.0f} {base:.0f}h8z"
    return Stroke(arrow, line, head, route.label and _box(arrow.label, route.label, _label_size(arrow.label)))
