"""This module sums up a workflow's or an agent's latest runs over time, for the charts on its page.

It reads a bounded number of runs. A busy workflow's charts therefore cover less time, and are still exact.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from django.db.models import F, QuerySet

from apps.runs.models import Run
from ctxmesh.failures import Status

MAX_RUNS = 10_000
BARS = 30
PERIODS = {
    timedelta(minutes=1): "minute",
    timedelta(minutes=10): "10 minutes",
    timedelta(hours=1): "hour",
    timedelta(hours=3): "3 hours",
    timedelta(hours=6): "6 hours",
    timedelta(days=1): "day",
}
"""What one bar can stand for."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Sample(NamedTuple):
    status: str
    created_at: datetime
    finished_at: datetime | None
    cost_usd: float | None
    tokens: int


class Summary:
    """The figures of some finished runs. A cancelled one has a cost, but tells nothing of success or speed."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        ends = [(each, each.finished_at) for each in samples if each.finished_at]
        took = sorted(end - each.created_at for each, end in ends if each.status != Status.CANCELLED)
        self.judged = len(took)
        self.succeeded = sum(each.status == Status.SUCCEEDED for each, _ in ends)
        self.median, self.slow = _percentile(took, 50), _percentile(took, 95)
        self.costs = [each.cost_usd for each, _ in ends if each.cost_usd is not None]
        self.unpriced = sum(each.cost_usd is None and each.tokens > 0 for each, _ in ends)


@dataclass(frozen=True)
class Bar:
    start: datetime
    end: datetime
    summary: Summary


@dataclass(frozen=True)
class Trend:
    bars: list[Bar]
    period: str
    whole: Summary
    cut_at: datetime | None
    """If there were too many runs, the moment from which they count."""


def trend_of(runs: QuerySet[Run], until: datetime) -> Trend | None:
    """Return the trend of the runs that were created before this moment."""
    within = runs.filter(created_at__gte=_starts(until, max(PERIODS))[0], created_at__lt=until)
    newest = within.annotate(tokens=F("input_tokens") + F("output_tokens")).order_by("-created_at")
    rows = newest.values_list(*Sample._fields)[:MAX_RUNS]
    return summarize(list(map(Sample._make, rows)), until)


def summarize(newest_first: Sequence[Sample], until: datetime) -> Trend | None:
    """Divide the samples among the narrowest bars that hold them all."""
    if not any(each.finished_at for each in newest_first):
        return None
    oldest = newest_first[-1].created_at
    period = next(each for each in PERIODS if _starts(until, each)[0] <= oldest)
    starts, within = _starts(until, period), defaultdict(list)
    for sample in newest_first:
        within[(sample.created_at - starts[0]) // period].append(sample)
    first, cut_at = 0, None
    if len(newest_first) == MAX_RUNS:  # the oldest bar then lacks runs, and goes unless it is the only one
        first = min(min(within) + 1, max(within))
        cut_at = max(starts[first], oldest)
    bars = [Bar(starts[index], starts[index] + period, Summary(within[index])) for index in range(first, BARS)]
    shown = [each for each in newest_first if each.created_at >= starts[first]]
    return Trend(bars, PERIODS[period], Summary(shown), cut_at)


def _starts(until: datetime, period: timedelta) -> list[datetime]:
    latest = until + (_EPOCH - until) % period - period
    return [latest - period * back for back in reversed(range(BARS))]


def _percentile(ascending: Sequence[timedelta], percent: int) -> timedelta | None:
    return ascending[(len(ascending) * percent - 1) // 100] if ascending else None
