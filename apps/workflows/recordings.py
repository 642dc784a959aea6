"""This module reads finished runs of a workflow as recordings, a page of them in a few queries."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from uuid import UUID

from django.db.models import IntegerField, Q, QuerySet
from django.db.models.expressions import RawSQL

from apps.core.pagination import first_rows
from apps.runs import visibility
from apps.runs.models import Event, Run
from apps.runs.runtime import engine
from ctxmesh import limits
from ctxmesh.engine.workflows.outputs import Outputs
from ctxmesh.jsontext import Json
from ctxmesh.replay import recordings
from ctxmesh.roles import Caller

NEWEST_FIRST = ("-created_at", "-id")
MAX_RECORDING_BYTES = 32 * limits.MIB

TREE_BYTES = RawSQL(
    """
    SELECT sum(1000 + referenced_bytes + coalesce(octet_length(input), 0) + coalesce(octet_length(output), 0))
    FROM runs_run below WHERE below.root_id = runs_run.root_id AND runs_run.id = ANY(below.lineage || below.id)
    """,
    (),
    IntegerField(),
)
"""About how large a run's recording is. Each run in it is taken to add a thousand bytes beside its payloads."""

_HEADING = ("root_id", "stream_id", "lineage", "workflow", "pin_id", "context")
_READ = (
    *("parent_id", "lineage", "kind", "agent", "workflow", "step", "item", "status", "error", "context", "attempt"),
    *("spawns", "input_tokens", "output_tokens", "cached_input_tokens", "cost_usd", "pin_id", "input", "output"),
    *("output_schema", "children"),
)


def finished(caller: Caller, namespace: str, workflow: str) -> QuerySet[Run]:
    """Return the runs that the caller may replay. A fork or a retry is not among them, as it began midway."""
    caller.require(namespace, "read")
    runs = visibility.runs(caller).filter(namespace=namespace, workflow=workflow, finished_at__isnull=False)
    return runs.filter(reused__isnull=True).defer(None).only("created_at", *_HEADING)


def latest(caller: Caller, namespace: str, workflow: str, count: int) -> Iterator[Json]:
    """Yield the recordings of the latest runs, reading a page at a time."""
    runs, has_more = finished(caller, namespace, workflow), True
    while count and has_more:
        page, has_more = first_rows(runs, NEWEST_FIRST, count, TREE_BYTES)
        yield from of(page)
        runs, count = runs.exclude(id__in=[run.id for run in page]), count - len(page)


def of(tops: Sequence[Run]) -> list[Json]:
    """Return the recordings of one page of runs. Only a run that has a page to itself can be too large."""
    if len(tops) == 1 and _size_of(tops[0]) > MAX_RECORDING_BYTES:
        recorded = [recordings.heading(tops[0])]
    else:
        recorded = list(_record(tops))
    for first in {each["pinId"]: each for each in reversed(recorded)}.values():
        first["specs"] = engine.env.store.load_pin(first["pinId"])
    return recorded


def _size_of(top: Run) -> int:
    return next(iter(Run.objects.filter(id=top.id).values_list(TREE_BYTES, flat=True)), 0)


def _record(tops: Sequence[Run]) -> Iterator[Json]:
    ids = [top.id for top in tops]
    below = Run.objects.filter(Q(id__in=ids) | Q(lineage__overlap=ids), root_id__in={top.root_id for top in tops})
    # A workflow that an agent delegates to may be a top within another top.
    trees: dict[UUID, list[Run]] = {each: [] for each in ids}
    tops_of: dict[UUID, list[UUID]] = defaultdict(list)
    for run in below.only(*_READ).order_by("ordinal"):
        for top_id in filter(trees.__contains__, (*run.lineage, run.id)):
            trees[top_id].append(run)
            tops_of[run.id].append(top_id)
    events = defaultdict(list)
    of_streams = Event.objects.filter(stream_id__in={top.stream_id for top in tops}, type__in=recordings.EVENT_TYPES)
    rows = of_streams.filter(run_id__in=below.values("id")).order_by("stream_id", "seq")
    for event in rows.values_list("run_id", "type", "at", "data", named=True):
        for top_id in tops_of[event.run_id]:
            events[top_id].append(event)

    outputs, fan_outs = Outputs(engine.env.store), _enclosing_fan_outs(tops)
    for top in tops:
        if recordings.is_whole(trees[top.id], events[top.id]):  # or else it is being pruned or erased
            pin = engine.env.pin(top.pin_id)
            yield recordings.record(trees[top.id], events[top.id], pin, fan_outs.get(top.id), getattr, outputs.read)


def _enclosing_fan_outs(tops: Sequence[Run]) -> dict[UUID, int | None]:
    unbudgeted = [top for top in tops if "budget" not in top.context]
    above = Run.objects.filter(id__in={each for top in unbudgeted for each in top.lineage})
    contexts = dict(above.values_list("id", "context"))
    return {top.id: recordings.fan_out_of(contexts.get(each, {}) for each in top.lineage) for top in unbudgeted}
