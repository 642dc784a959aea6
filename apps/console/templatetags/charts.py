"""These filters turn a trend into its three charts."""

from collections.abc import Callable
from dataclasses import dataclass

from django import template

from apps.console.templatetags.console import duration
from apps.console.trends import Bar, Summary, Trend
from ctxmesh.cli.terminal.text import dollars

register = template.Library()

MAX_HEIGHT_WITH_A_FAILURE = 0.95
"""One failure among many still gets a sliver of its bar."""


@dataclass(frozen=True)
class Reading:
    """What a chart says of some runs: in words, and as the heights of a bar and of one behind it."""

    figure: str
    detail: str
    front: float
    back: float = 0


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    whole: Reading | None
    bars: list[tuple[Bar, Reading | None]]
    top: float


@register.filter
def charts(trend: Trend) -> list[Chart]:
    def chart(name: str, title: str, read: Callable[[Summary], Reading | None]) -> Chart:
        bars = [(bar, read(bar.summary)) for bar in trend.bars]
        top = max((max(each.front, each.back) for _, each in bars if each), default=0)
        return Chart(name, title, read(trend.whole), bars, top)

    return [
        chart("success", "Success rate", _success),
        chart("speed", "Duration", _speed),
        chart("cost", "Cost", _cost),
    ]


@register.filter
def share_of(part: float, whole: float) -> str:
    return f"{part / whole:.1%}"


def _success(runs: Summary) -> Reading | None:
    if not runs.judged:
        return None
    percent = f"{1000 * runs.succeeded // runs.judged / 10:g}%"  # rounded down, or a failure could read as 100%
    detail = f"succeeded, {runs.succeeded:,} of {runs.judged:,}"
    if runs.succeeded == runs.judged:
        return Reading(percent, detail, 1)
    return Reading(percent, detail, min(runs.succeeded / runs.judged, MAX_HEIGHT_WITH_A_FAILURE), 1)


def _speed(runs: Summary) -> Reading | None:
    if runs.median is None or runs.slow is None:
        return None
    detail = f"median, 95% within {duration(runs.slow)}"
    return Reading(duration(runs.median), detail, *(max(0, each.total_seconds()) for each in (runs.median, runs.slow)))


def _cost(runs: Summary) -> Reading | None:
    if not runs.costs:
        return None
    total = sum(runs.costs)
    extent = f"without {runs.unpriced:,} of unknown cost" if runs.unpriced else "in all"
    return Reading(dollars(total), f"{extent}, {dollars(total / len(runs.costs))} a run", total)
