"""A verdict as the `status` that a resource shows."""

from datetime import UTC, datetime

from apps.registry.verdicts import Verdict
from ctxmesh.jsontext import Json

VALIDATED = "Validated"


def status_for(verdict: Verdict, generation: int, previous: Json, now: datetime) -> Json:
    """The same verdict gives the same status, so that checking an unchanged resource writes nothing."""
    holds = "False" if verdict.faults else "True"
    before = _validated(previous)
    condition = {
        "type": VALIDATED,
        "status": holds,
        "reason": verdict.reason if verdict.faults else VALIDATED,
        "message": summary(verdict) or "",
        "observedGeneration": generation,
        "lastTransitionTime": before["lastTransitionTime"] if before.get("status") == holds else timestamp(now),
    }
    return {
        "conditions": [condition],
        "warnings": [{"code": advice.code, "message": advice.message} for advice in verdict.warnings],
        **verdict.status,
        **({"url": previous["url"]} if "url" in previous else {}),
    }


def summary(verdict: Verdict) -> str | None:
    return "; ".join(map(str, verdict.faults)) or None


def fault_in(status: Json) -> str | None:
    """Why the resource with this status is unsound, if it is."""
    condition = _validated(status)
    return None if condition.get("status") == "True" else condition.get("message", "it has not been validated")


def timestamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _validated(status: Json) -> Json:
    return next((each for each in status.get("conditions", []) if each["type"] == VALIDATED), {})
