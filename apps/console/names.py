"""This module finds the names that someone may mean by what they typed or pasted."""

from dataclasses import dataclass
from typing import Any, Self

from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, Q, QuerySet

from apps.accounts.models import RoleBinding
from apps.console.visitors import readable
from apps.registry.models import Revision, model_of
from ctxmesh.resources import kinds
from ctxmesh.resources.kinds import Kind
from ctxmesh.roles import Caller

MAX_NAMES = 200
_KINDS = {kind.name.lower() for kind in kinds.ALL}


@dataclass(frozen=True)
class Pasted:
    """A name as pages print it: alone, as `namespace/name` or as `Kind/name`."""

    name: str
    namespace: str = ""

    @classmethod
    def read(cls, text: str) -> Self:
        *qualifiers, name = (part.strip() for part in text.split("/"))
        return cls(name, next((each.lower() for each in qualifiers if each.lower() not in _KINDS), ""))

    @property
    def in_namespace(self) -> Q:
        return Q(namespace=self.namespace) if self.namespace else Q()

    @property
    def as_part(self) -> Q:
        """A filter for the resources that have it in their name."""
        return self.in_namespace & Q(name__contains=self.name.lower())


def users_like(text: str) -> Q:
    name = text.removeprefix("User/")
    return Q(username__icontains=name) | Q(email__icontains=name)


@dataclass(frozen=True)
class Names:
    """The names of one sort of thing."""

    column: str
    offered: QuerySet[Any]
    """Those that the caller may be shown."""
    known: QuerySet[Any]
    """Those that may be matched."""
    is_namespaced: bool = True
    namespace: str = ""
    """The one that the list is narrowed to. A whole name in any other must not hide the parts of names in it."""

    @classmethod
    def of_kind(cls, caller: Caller, kind: Kind, namespace: str = "") -> Self:
        # Revisions also have the names of deleted resources, whose runs are still there.
        known = Revision.objects.filter(readable(caller), kind=kind.name)
        return cls("name", model_of(kind)._default_manager.filter(readable(caller)), known, namespace=namespace)

    @classmethod
    def of_users(cls, caller: Caller) -> Self:
        seen_wholly = [namespace for namespace in caller.roles if caller.can_see_all(namespace)]
        colleagues = Exists(RoleBinding.objects.filter(user=OuterRef("pk"), namespace__in=seen_wholly))
        offered = Q() if caller.is_superuser else Q(colleagues) | Q(pk=caller.user_id)
        return cls("username", User.objects.filter(offered), User.objects.all(), is_namespaced=False)

    def suggestions(self) -> list[tuple[str, str]]:
        return [(each, each) for each in self._first(self.offered)]

    def like(self, text: str) -> tuple[list[str], Q]:
        """Return the names that the text may mean, and a filter for the namespace that it names, if any."""
        pasted = Pasted.read(text) if self.is_namespaced else Pasted(text.removeprefix("User/"))
        return self._containing(pasted.name, pasted.namespace or self.namespace), pasted.in_namespace

    def _containing(self, name: str, namespace: str) -> list[str]:
        """Return the name alone if it is a whole one, and otherwise each that it is a part of, in any case."""
        known = self.known.filter(namespace=namespace) if namespace else self.known
        found = self._first(known.filter(**{f"{self.column}__icontains": name}))
        if len(found) == MAX_NAMES and known.filter(**{self.column: name}).exists():
            return [name]
        return [each for each in found if each.lower() == name.lower()] or found or [name]

    def _first(self, rows: QuerySet[Any]) -> list[str]:
        return list(rows.order_by(self.column).values_list(self.column, flat=True).distinct()[:MAX_NAMES])
