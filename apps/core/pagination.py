"""Pages of a list, bounded in rows and in bytes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django.core import signing
from django.db.models import Q, QuerySet
from django.db.models.expressions import Combinable
from rest_framework.pagination import BasePagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from apps.core.fields import JSONText, stored_bytes
from ctxmesh import jsontext, limits
from ctxmesh.errors import Fault, invalid
from ctxmesh.jsontext import Json

DEFAULT_PAGE_ROWS, MAX_PAGE_ROWS = 100, 1000
MAX_PAGE_BYTES = 4 * limits.MIB


@dataclass
class KeysetPagination(BasePagination):
    """Pages by a cursor that holds the last row's values.

    A page costs the same however deep it is, and rows that come or go in the meantime cause no gap or repeat. DRF's
    `CursorPagination` keeps only one column and an offset, which does not promise that.
    """

    ordering: Sequence[str]
    """Columns that are never null and together unique, such as `("-created_at", "-id")`."""
    size: Combinable | None = None
    """A row's size in bytes. By default it is that of the JSON columns which the query loads."""
    next_url: str | None = None

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        limit = _limit(request)
        signer = signing.Signer(salt=f"page of {queryset.model._meta.label} by {' '.join(self.ordering)}")
        if last := _cursor(request, signer):
            queryset = queryset.filter(_after(self.ordering, last))
        rows, has_more = first_rows(queryset, self.ordering, limit, self.size)
        if has_more:
            self.next_url = _next_url(request, signer, [str(value) for value in _key(rows[-1], self.ordering)])
        return rows

    def get_paginated_response(self, data: Json) -> Response:
        return Response({"results": data, "next": self.next_url})


def paginate(
    request: Request,
    queryset: QuerySet[Any, Any],
    ordering: Sequence[str],
    render: Callable[[Any], Json],
    size: Combinable | None = None,
) -> Response:
    """Return the page that the request asks for, with each row as `render` shows it."""
    paginator = KeysetPagination(ordering, size)
    return paginator.get_paginated_response([render(row) for row in paginator.paginate_queryset(queryset, request)])


def paginate_stream(request: Request, name: str, read: Callable[..., Iterator[tuple[list[Json], Json]]]) -> Response:
    """Return a page of a list that is no table. `read(*key)` yields each key and item from that key on."""
    limit, signer = _limit(request), signing.Signer(salt=f"page of {name}")
    results: list[Json] = []
    size = 0
    for key, item in read(*_cursor(request, signer)):
        size += len(jsontext.dumps(item))
        if len(results) == limit or (results and size > MAX_PAGE_BYTES):
            return Response({"results": results, "next": _next_url(request, signer, key)})
        results.append(item)
    return Response({"results": results, "next": None})


def first_rows(
    queryset: QuerySet[Any, Any], ordering: Sequence[str], limit: int, size: Combinable | None = None
) -> tuple[list[Any], bool]:
    """Return the rows that fit on a page, and whether more follow. The first row fits however large it is.

    The sizes are read first, so no payload is loaded only to be left out.
    """
    queryset, size = queryset.order_by(*ordering), size or _loaded_json_bytes(queryset)
    if size is None:
        rows = list(queryset[: limit + 1])
        return rows[:limit], len(rows) > limit
    columns = [each.removeprefix("-") for each in ordering]
    while candidates := list(queryset.values_list(*columns, size)[: limit + 1]):
        keys: set[tuple[Any, ...]] = set()
        total = 0
        for *key, row_bytes in candidates[:limit]:
            total += row_bytes
            if keys and total > MAX_PAGE_BYTES:
                break
            keys.add(tuple(key))
        chosen = queryset.filter(**{f"{columns[-1]}__in": [key[-1] for key in keys]})[: len(keys)]
        if rows := [row for row in chosen if _key(row, ordering) in keys]:  # or else they have all just gone
            return rows, len(candidates) > len(keys)
    return [], False


def _loaded_json_bytes(queryset: QuerySet[Any, Any]) -> Combinable | None:
    names, are_deferred = queryset.query.deferred_loading
    documents = [each.name for each in queryset.model._meta.concrete_fields if isinstance(each, JSONText)]
    loaded = [name for name in documents if (name in names) != are_deferred]
    return stored_bytes(*loaded) if loaded else None


def _key(row: Any, ordering: Sequence[str]) -> tuple[Any, ...]:
    columns = (each.removeprefix("-") for each in ordering)
    return tuple(row[column] if isinstance(row, dict) else getattr(row, column) for column in columns)


def _cursor(request: Request, signer: signing.Signer) -> list[Json]:
    try:
        return list(signer.unsign_object(cursor)) if (cursor := request.query_params.get("cursor")) else []
    except signing.BadSignature:
        raise invalid("The query is malformed", [Fault(("cursor",), "should come from a page's `next`")]) from None


def _next_url(request: Request, signer: signing.Signer, key: list[Json]) -> str:
    return replace_query_param(request.build_absolute_uri(), "cursor", signer.sign_object(key))


def _limit(request: Request) -> int:
    text = request.query_params.get("limit", str(DEFAULT_PAGE_ROWS))
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_PAGE_ROWS):
        raise invalid("The query is malformed", [Fault(("limit",), f"should be a number from 1 to {MAX_PAGE_ROWS:,}")])
    return int(text)


def _after(ordering: Sequence[str], values: Sequence[str]) -> Q:
    column, beyond = ordering[0].removeprefix("-"), "lt" if ordering[0].startswith("-") else "gt"
    past = Q(**{f"{column}__{beyond}": values[0]})
    if len(ordering) == 1:
        return past
    # The first term bounds the index scan, which an OR alone would not.
    return Q(**{f"{column}__{beyond}e": values[0]}) & (past | _after(ordering[1:], values[1:]))
