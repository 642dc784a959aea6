"""Sending the spans of runs that have ended. A run stays marked until a collector has accepted its span."""

import json
import logging
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import islice
from uuid import UUID

from django.conf import settings
from django.utils import timezone
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from redis import RedisError

from apps.core import connections, redis
from apps.core.prepared import execute
from apps.runs.models import Event, Run
from apps.runs.queries import PAYLOAD_COLUMNS
from apps.telemetry import spans, turn_spans

logger = logging.getLogger(__name__)

BATCH = 200
BATCHES_AT_ONCE = 16
"""This bound is for the whole fleet."""
MAX_SPANS_IN_A_REQUEST = 512
MAX_EVENTS = 128
RETRIED_FOR = timedelta(days=1)

# Events are indexed by their stream alone, and a run has none before its own `ordinal`.
_EVENTS = """
    SELECT run_id, type, at, data FROM (
        SELECT event.*, row_number() OVER (PARTITION BY run_id ORDER BY seq DESC) AS from_last
        FROM (SELECT stream_id, min(ordinal) FROM runs_run WHERE id = ANY(%(runs)s) GROUP BY 1) AS since
        JOIN runs_event event ON event.stream_id = since.stream_id AND event.seq >= since.min
        WHERE run_id = ANY(%(runs)s) AND type <> 'status'
    ) AS numbered WHERE from_last <= %(most)s ORDER BY seq
"""


class Exporter:
    def __init__(self, exporter: SpanExporter, resource: Resource) -> None:
        self._exporter, self._resource = exporter, resource
        self._busy = threading.Lock()  # so that a stopping worker waits for the batch that is under way

    def export_spans(self) -> None:
        """Export spans until none is left or a batch fails. That one is tried again when its claims run out."""
        with self._busy, suppress(RedisError):
            while (run_ids := _claim()) and self._send(run_ids):
                execute("UPDATE runs_run SET span_pending = false WHERE id = ANY(%s)", [run_ids])

    def _send(self, run_ids: list[UUID]) -> bool:
        pending = self._spans(run_ids)
        while True:
            with connections.borrowed():
                batch = list(islice(pending, MAX_SPANS_IN_A_REQUEST))
            if not batch:
                return True
            if self._exporter.export(batch) is not SpanExportResult.SUCCESS:
                return False

    def _spans(self, run_ids: list[UUID]) -> Iterator[ReadableSpan]:
        pending = Run.objects.filter(id__in=run_ids, span_pending=True).defer(*PAYLOAD_COLUMNS)
        runs = [run for run in pending if spans.is_sampled(run)]
        events = defaultdict(list)
        for run_id, type, at, data in execute(_EVENTS, {"runs": [run.id for run in runs], "most": MAX_EVENTS}):
            events[run_id].append(Event(type=type, at=at, data=json.loads(data)))
        others = Run.objects.only("trace_id").in_bulk([each for run in runs for each in spans.related(run).values()])
        # With content, each payload is loaded as its span is made, and dropped with its run.
        while runs:
            run = runs.pop()
            yield from turn_spans.spans_of(run, self._resource, settings.TRACE_CONTENT)
            yield spans.span_of(run, events[run.id], others, self._resource, settings.TRACE_CONTENT)


def give_up_on_old_spans() -> None:
    overdue = Run.objects.filter(span_pending=True, finished_at__lt=timezone.now() - RETRIED_FOR)
    if dropped := Run.objects.filter(id__in=overdue.values("id")[:10_000]).update(span_pending=False):
        logger.warning("Dropped %d spans that no collector accepted within a day", dropped)


def _claim() -> list[UUID]:
    """Claim some of the oldest spans that no other worker is sending. A claim holds no lock or connection."""
    oldest = execute(
        "SELECT id FROM runs_run WHERE span_pending ORDER BY finished_at LIMIT %s", [BATCH * BATCHES_AT_ONCE]
    )
    while page := [run_id for (run_id,) in oldest.fetchmany(BATCH)]:
        with redis.client().pipeline(transaction=False) as pipe:
            for run_id in page:
                pipe.set(f"ctxmesh:span:{run_id}", "", nx=True, px=round(settings.LEASE_SECONDS * 2000))
            if won := [run_id for run_id, is_mine in zip(page, pipe.execute(), strict=True) if is_mine]:
                return won
    return []
