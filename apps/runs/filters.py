"""Narrowing a list of runs by a query string, for the API and the admin alike."""

from datetime import UTC, datetime
from typing import Annotated, TypeVar
from uuid import UUID

from django.contrib.auth.models import User
from django.db.models import Exists, F, Max, Min, Model, OuterRef, Q, QuerySet
from pydantic import AfterValidator, ConfigDict, Field, PlainValidator

from apps.runs import terms
from apps.runs.models import Run, RunTerm
from ctxmesh.failures import FINAL, Status
from ctxmesh.shapes import Shape
from ctxmesh.specs.text import MAX_RUN_LABELS

M = TypeVar("M", bound=Model)

NEWEST_FIRST = ("-listed_at", "-id")
"""The order of the runs that `narrow` returns, which an index serves whatever the filters are."""


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError("should be a time such as 2026-12-24T18:00:00Z, or a date. In a URL, + is %2B") from None


def _pair(text: str) -> str:
    if not text.partition("=")[0] or "=" not in text:
        raise ValueError("should be key=value")
    return text


Moment = Annotated[datetime, PlainValidator(_moment)]


class Query(Shape):
    """Some of a query string. The rest is left to other readers, and `ApiView` refuses what none of them takes."""

    model_config = ConfigDict(strict=False, extra="ignore")


class RunFilters(Query):
    namespace: str | None = None
    status: Status | None = None
    finished: bool | None = None
    workflow: str | None = None
    agent: str | None = None
    team: str | None = None
    user: str | None = None
    conversation_id: str | None = None
    label: list[Annotated[str, AfterValidator(_pair)]] = Field([], max_length=MAX_RUN_LABELS)
    created_after: Moment | None = None
    created_before: Moment | None = None

    def narrow(self, runs: QuerySet[Run], roots_only: bool) -> QuerySet[Run]:
        """Return those of the runs that match. Only a root has terms, so only roots match a label or a team."""
        wanted = self._terms()
        if wanted and self.workflow is None:  # a workflow has an index of its own, and the planner takes the better
            # The time is read from the term's own index, or a page of a common label would sort all of its runs.
            runs = runs.filter(terms__term=wanted.pop(0)).annotate(listed_at=F("terms__created_at"))
        else:
            runs = (runs.filter(parent_id=None) if roots_only else runs).annotate(listed_at=F("created_at"))
        for term in wanted:
            runs = _also_with(term, runs)
        lookups = {
            "namespace": self.namespace,
            "status": self.status,
            "workflow": self.workflow,
            "agent": self.agent,
            "conversation_id": self.conversation_id,
            "finished_at__isnull": None if self.finished is None else not self.finished,
            "listed_at__gt": self.created_after,
            "listed_at__lt": self.created_before,
        }
        runs = runs.filter(**{lookup: value for lookup, value in lookups.items() if value is not None})
        if self.status and self.status not in FINAL:
            runs = runs.filter(finished_at=None)  # implied, but it lets the index of unfinished runs serve
        return runs if self.user is None else of_user(runs, self.user)

    def _terms(self) -> list[UUID]:
        labels = [terms.label(*each.split("=", 1)) if "=" in each else terms.label_value(each) for each in self.label]
        return labels if self.team is None else [*labels, terms.team(self.team)]


def of_user(rows: QuerySet[M], username: str) -> QuerySet[M]:
    """Narrow to one user's rows. Their id is asked for first, so that the planner knows how many those are."""
    return rows.filter(user_id__in=list(User.objects.filter(username=username).values_list("id", flat=True)))


def _also_with(term: UUID, runs: QuerySet[Run]) -> QuerySet[Run]:
    """Narrow by a further term, and to the time in which that was in use: an old release's label is common but old."""
    rows = RunTerm.objects.filter(term=term)
    first, last = rows.aggregate(first=Min("created_at"), last=Max("created_at")).values()
    if first is None:
        return runs.none()
    return runs.filter(Exists(rows.filter(run=OuterRef("id"))), Q(listed_at__range=(first, last)))
