"""This module renders a resource for the cluster: the copy of one that the API owns, and the status of any."""

from datetime import datetime

from apps.kubernetes.objects import Type, is_ours
from apps.kubernetes.problems import Problem
from apps.registry.models import Origin, Resource
from ctxmesh.jsontext import Json
from ctxmesh.resources import conditions
from ctxmesh.resources.conditions import SYNCED, VALIDATED

_WHO_OWNS_IT = {
    Origin.API.value: "The API owns this resource. Changes made with kubectl are undone.",
    Origin.KUBERNETES.value: "Kubernetes owns this resource. Change it with kubectl.",
}


def of(row: Resource) -> Json:
    """Return the custom resource that copies a row. A spec that this version cannot read is copied as it is stored."""
    parsed = row.kind.read(row.spec)
    spec = row.spec if parsed is None else parsed.written()
    return Type.of(row.kind).new(row.namespace, row.name, spec, row.labels, row.annotations)


def sync_note(row: Resource, live: Json | None, home: str | None, problem: Problem | None, now: datetime) -> Json:
    """Return the new value of `Resource.sync`.

    The object's uid and home let a later pass tell whether it was replaced, deleted or lost.
    """
    reason, message = (problem.reason, problem.message) if problem else (SYNCED, _WHO_OWNS_IT[row.origin])
    note = conditions.condition(SYNCED, reason, message, row.generation, row.sync, now)
    if row.origin != Origin.KUBERNETES:
        return note
    source = {key: row.sync.get(key) for key in ("uid", "home")}
    if live and (live["metadata"]["uid"] != source["uid"] or not source["home"]):
        source = {"uid": live["metadata"]["uid"], "home": home}
    return note | {key: value for key, value in source.items() if value}


def stands_for(live: Json, row: Resource) -> bool:
    return row.origin == Origin.KUBERNETES or is_ours(live)


def status(row: Resource, live: Json) -> Json:
    """Return the row's status in terms of the object's generation, which counts separately."""
    observed = {"observedGeneration": live["metadata"]["generation"]}
    shown = conditions.with_sync(row.status, row.sync)
    return shown | observed | {"conditions": [each | observed for each in shown["conditions"]]}


def rejection(live: Json, problem: Problem, now: datetime) -> Json:
    """Return the status of an object whose contents the platform has not taken."""
    generation, before = live["metadata"]["generation"], live.get("status", {})
    return {
        "observedGeneration": generation,
        "conditions": [
            conditions.condition(name, problem.reason, problem.message, generation, conditions.find(before, name), now)
            for name in (VALIDATED, SYNCED)
        ],
    }
