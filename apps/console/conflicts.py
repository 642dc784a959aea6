"""This module refuses to overwrite what a person has not seen, and says who changed what.

A form carries in `seen` the state that its page showed.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from django.db import transaction

from apps.console import diffs
from apps.registry import namespaces, resources
from apps.registry.models import Origin, Revision, rows_of
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json
from ctxmesh.resources.kinds import Kind
from ctxmesh.resources.manifests import Manifest


@dataclass(frozen=True)
class Change:
    """What others did to one thing since a page showed it."""

    summary: str
    at: datetime | None
    before: Json
    after: Json
    caption: str = "What changed"

    @cached_property
    def lines(self) -> list[tuple[str, str]] | None:
        return diffs.lines(self.before, self.after)


class Conflict(Refusal):
    def __init__(self, changes: Sequence[Change], revisions: Mapping[str, int] | None = None) -> None:
        """`revisions` are those that the person has seen once they have been shown this."""
        super().__init__(409, "changed_meanwhile", "Nothing was done, because of a change that you have not seen.")
        self.changes, self.revisions = changes, revisions or {}


def identity(kind: Kind, namespace: str, name: str) -> str:
    return f"{kind.name}/{namespace}/{name}"


@contextmanager
def unless_changed(kind: Kind, namespace: str, name: str, seen: str | None) -> Iterator[None]:
    """Act on a resource under its namespace's lock, if it has had no revision after `seen`."""
    with transaction.atomic():
        namespaces.lock([namespace])
        history = _history(kind, namespace, name)
        if seen and history and str(history[0].number) != seen:
            raise Conflict([_change(history, seen)])
        yield


def require_seen(manifests: Sequence[Manifest], seen: Mapping[str, str]) -> None:
    """Lock for this transaction, and refuse if applying the manifests would undo a revision that was not seen.

    `seen` has a revision for the `identity` of each resource that the person has been shown.
    """
    namespaces.lock(manifest.namespace for manifest in manifests)
    changes, revisions = [], {}
    for manifest in manifests:
        place = manifest.kind, manifest.namespace, manifest.name
        key, row = identity(*place), rows_of(*place[:2]).filter(name=manifest.name).first()
        is_harmless = resources.holds(row, manifest) if row else key not in seen
        if not is_harmless and (history := _history(*place)) and str(history[0].number) != seen.get(key):
            changes.append(_change(history, seen[key]) if key in seen else _taken(history[0], manifest))
            revisions[key] = history[0].number
    if changes:
        raise Conflict(changes, revisions)


def _history(kind: Kind, namespace: str, name: str) -> list[Revision]:
    found = Revision.objects.filter(namespace=namespace, kind=kind.name, name=name)
    return list(found.defer("manifest").order_by("-number"))


def _change(history: list[Revision], seen: str) -> Change:
    index = next((index for index, each in enumerate(history) if str(each.number) == seen), len(history))
    latest, before = history[0], history[index].manifest if history[index:] else None
    authors = " and ".join(dict.fromkeys(_author(each) for each in reversed(history[:index])))
    if latest.manifest is None:
        return Change(f"{_author(latest)} deleted {latest.kind}/{latest.name}", latest.at, before, None)
    return Change(f"{authors} changed {latest.kind}/{latest.name}", latest.at, before, latest.manifest)


def _taken(latest: Revision, manifest: Manifest) -> Change:
    summary = f"{manifest} exists already: {_author(latest)} saved it"
    return Change(summary, latest.at, latest.manifest, manifest.as_json(), "What saving would change")


def _author(revision: Revision) -> str:
    return revision.username or ("Kubernetes" if revision.origin == Origin.KUBERNETES else "the server")
