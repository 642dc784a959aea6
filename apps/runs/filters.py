"""Narrowing a list of runs by a query string, for the API and the admin alike."""

from django.db.models import QuerySet
from pydantic import ConfigDict

from apps.runs.models import Run
from ctxmesh.failures import FINAL, Status
from ctxmesh.shapes import Shape


class Query(Shape):
    """Some of a query string. The rest is left to other readers, and `ApiView` refuses what none of them takes."""

    model_config = ConfigDict(strict=False, extra="ignore")


class RunFilters(Query):
    """Each field that a subclass adds is a column to match too, unless it is a boolean."""

    namespace: str | None = None
    status: Status | None = None
    workflow: str | None = None
    agent: str | None = None
    conversation_id: str | None = None

    def narrow(self, runs: QuerySet[Run], roots_only: bool) -> QuerySet[Run]:
        runs = runs.filter(**{column: value for column, value in self if not isinstance(value, bool | None)})
        if self.status and self.status not in FINAL:
            runs = runs.filter(finished_at=None)  # implied, but it lets the index of unfinished runs serve
        return runs.filter(parent_id=None) if roots_only else runs
