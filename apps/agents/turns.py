"""This module reads the record of a run's turns, for the API, the admin and traces."""

from collections.abc import Iterator
from uuid import UUID

from apps.core.pagination import first_rows
from apps.runs import models
from ctxmesh.engine.agents import transcript
from ctxmesh.engine.agents.transcript import Record
from ctxmesh.engine.store import TurnEntry

ENTRIES_AT_ONCE = 500


def read(run_id: UUID, seq: int = 0, place: int = 0) -> Iterator[Record]:
    """Yield the run's records from the one at this position on. A long log is loaded only as far as it is read."""
    return (each for each in transcript.records(_entries(run_id, seq)) if (each.seq, each.place) >= (seq, place))


def _entries(run_id: UUID, seq: int) -> Iterator[TurnEntry]:
    has_more = True
    while has_more:
        rest = models.TurnEntry.objects.filter(run_id=run_id, seq__gte=seq)
        rows, has_more = first_rows(rest, ["seq"], ENTRIES_AT_ONCE)
        for row in rows:
            yield TurnEntry(run_id, row.seq, row.at, row.data)
            seq = row.seq + 1
