"""These helpers make lists and counts whose cost does not grow with the table."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, urlsplit

from django.db.models import Case, OuterRef, QuerySet, Subquery, When
from django.db.models.expressions import Combinable
from django.db.models.functions import Coalesce
from django.db.models.lookups import LessThanOrEqual
from django.http import HttpRequest
from rest_framework.request import Request

from apps.core.fields import stored_bytes
from apps.core.pagination import paginate
from apps.runs.models import Run

PAGE_ROWS = 50
MAX_COUNTED_ROWS = 1000
MAX_LISTED_ACTION_BYTES = 16 * 1024


@dataclass(frozen=True)
class Page:
    rows: list[Any]
    cursor: str | None
    """The cursor leads to the next page, if there is one."""


def page_of(
    request: HttpRequest,
    rows: QuerySet[Any, Any],
    ordering: Sequence[str],
    limit: int = PAGE_ROWS,
    size: Combinable | None = None,
) -> Page:
    """Return the page that the request asks for, bounded in rows and in bytes as the API's are."""
    sized = copy(request)
    sized.GET = request.GET.copy()  # type: ignore[assignment]
    sized.GET["limit"] = str(limit)  # type: ignore[misc]
    page = paginate(Request(sized), rows, ordering, lambda row: row, size).data
    return Page(page["results"], page["next"] and parse_qs(urlsplit(page["next"]).query)["cursor"][0])


def without_payloads(runs: QuerySet[Run]) -> QuerySet[Run]:
    """Return the runs for a list, and each sub-run with its `root_label`.

    An approval's `action` holds a payload too, so it comes only as `small_action`.
    """
    small_action = Case(When(LessThanOrEqual(stored_bytes("action"), MAX_LISTED_ACTION_BYTES), then="action"))
    root = Run.objects.filter(id=OuterRef("root_id")).values(label=Coalesce("workflow", "agent", "kind"))
    root_label = Case(When(parent_id__isnull=False, then=Subquery(root)))
    return runs.defer("input", "output", "action").annotate(small_action=small_action, root_label=root_label)


def count(rows: QuerySet[Any, Any]) -> int | str:
    """Return the number of rows, or "1,000+" if there are more."""
    found = rows.values("pk")[: MAX_COUNTED_ROWS + 1].count()
    return found if found <= MAX_COUNTED_ROWS else f"{MAX_COUNTED_ROWS:,}+"


def filled(request: HttpRequest) -> dict[str, str]:
    """Return the query's parameters, without the fields that a form sent empty."""
    return {name: value.strip() for name, value in request.GET.items() if isinstance(value, str) and value.strip()}
