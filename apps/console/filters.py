"""This module is the bar of filters above a list. It narrows the rows, and can say which filter left none."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.http import urlencode

from apps.console import ids
from apps.console.names import Names
from apps.console.visitors import namespaces
from apps.runs.filters import Moment, Query
from ctxmesh.roles import Caller


@dataclass(frozen=True)
class Filter:
    """One parameter of a list's address."""

    name: str
    label: str
    match: Callable[[str], Q] | None = None
    """Without this, the function that gives the list's rows reads the parameter itself."""
    control: Literal["text", "select", "datetime-local", "checkbox"] = "text"
    options: Sequence[tuple[str, str]] = ()
    """Values with their words: the choices of a select, or the suggestions of a text box."""
    is_offered: bool = True
    """Whether the bar has it while it is not set. Any other comes from a link."""
    is_repeatable: bool = False


@dataclass(frozen=True)
class Setting:
    filter: Filter
    value: str

    @cached_property
    def condition(self) -> Q:
        return self.filter.match(self.value) if self.filter.match else Q()

    @property
    def words(self) -> str:
        return dict(self.filter.options).get(self.value, self.value)

    @property
    def options(self) -> Iterable[tuple[str, str]]:
        """The filter's options and its value, so that a select never shows other than what is applied."""
        return (dict(self.filter.options) | ({self.value: self.words} if self.value else {})).items()

    @property
    def shown(self) -> str:
        """The value as its control takes it."""
        if self.filter.control != "datetime-local" or not self.value:
            return self.value
        return f"{moment(self.value):%Y-%m-%dT%H:%M:%S}".removesuffix(":00")


Rows = Callable[[dict[str, Any]], QuerySet[Any]]


class FilterBar:
    def __init__(self, request: HttpRequest, rows: QuerySet[Any] | Rows, filters: Iterable[Filter]) -> None:
        self._all, self.filters = rows, list(filters)
        self.applied = [Setting(each, value) for each in self.filters for value in _values(request, each)]
        self.rows = self._select(self.applied)

    def controls(self) -> Iterator[Setting]:
        for each in self.filters:
            yield from (settings := [setting for setting in self.applied if setting.filter is each])
            if each.is_offered and (each.is_repeatable or not settings):
                yield Setting(each, "")

    @cached_property
    def culprits(self) -> list[tuple[Setting, str]]:
        """For an empty list: each filter without which there would be rows, with the query that leaves it out."""
        trials = ((each, [other for other in self.applied if other is not each]) for each in self.applied)
        return [(each, _query(rest)) for each, rest in trials if self._select(rest).exists()]

    def widenings(self) -> list[tuple[Setting, str]]:
        """For an empty list: each box that would bring rows if it were ticked, with that query."""
        boxes = (each.filter for each in self.controls() if each.filter.control == "checkbox" and not each.value)
        trials = ([*self.applied, Setting(each, "true")] for each in boxes)
        return [(each[-1], _query(each)) for each in trials if self._select(each).exists()]

    def _select(self, settings: list[Setting]) -> QuerySet[Any]:
        values: dict[str, Any] = {}
        for each in (each for each in settings if each.filter.match is None):
            name = each.filter.name
            values[name] = [*values.get(name, []), each.value] if each.filter.is_repeatable else each.value
        rows = self._all if isinstance(self._all, QuerySet) else self._all(values)
        return rows.filter(*(each.condition for each in settings))


def _values(request: HttpRequest, filter: Filter) -> list[str]:
    values = [each.strip() for each in request.GET.getlist(filter.name) if each.strip()]
    return values if filter.is_repeatable else values[-1:]


def _query(settings: list[Setting]) -> str:
    return urlencode([(each.filter.name, each.value) for each in settings])


# The filters that several lists have


def by_namespace(caller: Caller) -> Filter:
    options = [(each, each) for each in namespaces(caller)]
    return Filter("namespace", "Namespace", lambda name: Q(namespace=name), "select", options)


def by_name(name: str, label: str, names: Names, match: Callable[[list[str]], Q] | str) -> Filter:
    """Return a filter for a name or a part of one. `match` is a column, or makes the condition for some names."""

    def condition(text: str) -> Q:
        found, in_namespace = names.like(text)
        return in_namespace & (Q(**{f"{match}__in": found}) if isinstance(match, str) else match(found))

    return Filter(name, label, condition, options=names.suggestions())


def by_id() -> Filter:
    return Filter("id", "Id", ids.matching)


def by_time(name: str, label: str, lookup: str, is_offered: bool = True) -> Filter:
    return Filter(name, label, lambda text: Q(**{lookup: moment(text)}), "datetime-local", is_offered=is_offered)


def by_creation(column: str = "created_at") -> list[Filter]:
    return [by_time("createdAfter", "After", f"{column}__gt"), by_time("createdBefore", "Before", f"{column}__lt")]


class _Time(Query):
    time: Moment


def moment(text: str) -> datetime:
    return _Time.parse({"time": text}, "The filter").time
