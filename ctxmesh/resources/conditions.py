"""This module turns a verdict into the `status` that a resource shows."""

from datetime import UTC, datetime

from ctxmesh.jsontext import Json
from ctxmesh.specs.verdicts import Verdict

VALIDATED = "Validated"
SYNCED = "Synced"


def status_for(verdict: Verdict, generation: int, previous: Json, now: datetime) -> Json:
    """Return a resource's status.

    The same verdict gives the same status, so that checking an unchanged resource writes nothing.
    """
    reason = verdict.reason if verdict.faults else VALIDATED
    validated = condition(VALIDATED, reason, summary(verdict) or "", generation, find(previous, VALIDATED), now)
    return {
        "conditions": [validated],
        "warnings": [{"code": advice.code, "message": advice.message} for advice in verdict.warnings],
        **verdict.status,
        **({"url": previous["url"]} if "url" in previous else {}),
    }


def condition(name: str, reason: str, message: str, generation: int, before: Json, now: datetime) -> Json:
    """Return a condition, which is true when its reason is its own name.

    It keeps the `lastTransitionTime` of `before` unless it has turned true or false since.
    """
    holds = str(reason == name)
    return {
        "type": name,
        "status": holds,
        "reason": reason,
        "message": message,
        "observedGeneration": generation,
        "lastTransitionTime": before["lastTransitionTime"] if before.get("status") == holds else timestamp(now),
    }


def find(status: Json, name: str) -> Json:
    return next((each for each in status.get("conditions", []) if each["type"] == name), {})


def with_sync(status: Json, sync: Json) -> Json:
    """Return the status, with the condition that the Kubernetes mirror keeps beside it."""
    synced = {key: value for key, value in sync.items() if key not in ("uid", "home")}
    return {**status, "conditions": [*status["conditions"], synced]} if synced else status


def summary(verdict: Verdict) -> str | None:
    return "; ".join(map(str, verdict.faults)) or None


def fault_in(status: Json) -> str | None:
    """Return why the resource with this status is unsound, if it is."""
    validated = find(status, VALIDATED)
    return None if validated.get("status") == "True" else validated.get("message", "it has not been validated")


def timestamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
