"""This module lays out a run and its sub-runs as rows on one time axis.

A large tree is folded around what went wrong or is still going.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any
from uuid import UUID

from apps.console.trails import BY_URGENCY, by_urgency
from apps.runs.models import Run

MAX_ROWS_PER_STEP = 20
MAX_ROWS = 400

_COLUMNS = """
    id, parent_id, position, kind, agent, workflow, step, item, status, context, children,
    input_tokens, output_tokens, cost_usd, created_at, started_at, finished_at
"""
# PostgreSQL walks this level by level and stops at the limit, so every run that it returns has its parent there too.
# Each status of a step has at least one row, which says how many runs are `alike` in both.
_SHOWN = f"""
    WITH RECURSIVE shown AS (
        SELECT {_COLUMNS}, 1::bigint AS alike FROM runs_run WHERE id = %(top)s
        UNION ALL
        SELECT child.* FROM shown parent, LATERAL (
            SELECT {_COLUMNS}, alike FROM (
                SELECT id, alike, row_number() OVER (
                    PARTITION BY step ORDER BY nth > 1, array_position(%(shown_first)s, status), position
                ) AS rank
                FROM (
                    SELECT id, step, status, position, count(*) OVER (PARTITION BY step, status) AS alike,
                        row_number() OVER (PARTITION BY step, status ORDER BY position) AS nth
                    FROM runs_run WHERE parent_id = parent.id
                ) counted
            ) ranked JOIN runs_run USING (id)
            WHERE rank <= %(per_step)s ORDER BY rank, position
        ) child
        WHERE parent.children > 0
    )
    SELECT * FROM shown LIMIT %(rows)s
"""


@dataclass(frozen=True)
class Bar:
    """The row of one run."""

    run: Run
    depth: int
    left: str
    queued: str
    width: str
    """These three are percentages of the axis: where the run begins, its wait, and its work."""


@dataclass(frozen=True)
class Fold:
    """A row that stands for children which are not shown."""

    parent_id: UUID
    depth: int
    hidden: int
    step: str | None = None
    tally: Sequence[tuple[str, int]] = ()
    """How many of them have each status."""


@dataclass(frozen=True)
class Waterfall:
    rows: list[Bar | Fold]
    ticks: list[timedelta]


def waterfall(top: Run, now: datetime) -> Waterfall:
    parameters = {
        "top": top.id,
        "shown_first": list(map(str, BY_URGENCY)),
        "per_step": MAX_ROWS_PER_STEP,
        "rows": MAX_ROWS,
    }
    first, *rest = Run.objects.raw(_SHOWN, parameters)
    below: dict[UUID | None, list[Any]] = defaultdict(list)
    for run in sorted(rest, key=lambda run: run.position or 0):
        below[run.parent_id].append(run)
    span = max((first.finished_at or now) - first.created_at, timedelta(milliseconds=1))

    def share(start: datetime, end: datetime) -> str:
        return f"{max(0.0, (end - start) / span):.2%}"

    def rows(run: Run, depth: int) -> Iterator[Bar | Fold]:
        end = run.finished_at or now
        start = run.started_at or end
        yield Bar(run, depth, share(first.created_at, run.created_at), share(run.created_at, start), share(start, end))
        folds = _folds(run, below[run.id], depth + 1)
        for child in below[run.id]:
            yield from rows(child, depth + 1)
            yield from folds.pop(child.id, ())
        yield from folds.get(None, ())

    return Waterfall(list(rows(first, 0)), [span * quarter / 4 for quarter in range(4)])


def _folds(parent: Run, shown: list[Any], depth: int) -> dict[UUID | None, list[Fold]]:
    """Return the folds of a run's hidden children, by the child that each follows.

    Those of steps with no child shown come last, under None.
    """
    folds: dict[UUID | None, list[Fold]] = {}
    unaccounted = parent.children
    for step, group in groupby(sorted(shown, key=lambda run: run.step or ""), lambda run: run.step):
        runs = list(group)
        every = Counter({run.status: run.alike for run in runs})
        unaccounted -= every.total()
        if hidden := every - Counter(run.status for run in runs):
            folds[runs[-1].id] = [Fold(parent.id, depth, hidden.total(), step, by_urgency(hidden))]
    return folds | ({None: [Fold(parent.id, depth, unaccounted)]} if unaccounted else {})
