"""Guardrails and schemas, as a step applies them. A cheap check runs at once, and any other outside the transaction."""

import hashlib
from collections.abc import Sequence

from ctxmesh import jsontext, schemas
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.errors import Fault, Path
from ctxmesh.guardrails import Hit, Screening, Stage
from ctxmesh.jsontext import Json

MAX_MESSAGE = 4096
MISMATCH = "The output does not fit its schema"


def screen(uow: UnitOfWork, agent: str, stage: Stage, values: Sequence[Json]) -> list[Screening]:
    """Screen each value with the agent's guardrails."""
    guardrails = uow.catalog.guardrails(agent)

    def compute() -> list[Screening]:
        return [guardrails.screen(value, stage) for value in values]

    if not guardrails.applies_to(stage) or guardrails.is_cheap(len(text := jsontext.dumps(values))):
        return compute()
    return uow.off_lock((uow.catalog.revision, agent, stage, digest(text)), compute)


def report(uow: UnitOfWork, run: Run, stage: Stage, hits: Sequence[Hit], agent: str | None = None) -> None:
    for hit in hits:
        uow.emit(
            run, "guardrail", {"agent": agent or run.agent, "stage": stage, "rule": hit.rule, "action": hit.action}
        )


def why_blocked(screening: Screening, what: str) -> str:
    rules = ", ".join(hit.rule for hit in screening.hits if hit.action == "block")
    return f"A guardrail blocked the {what}: {rules}."


def mismatches(uow: UnitOfWork, schema: Json, value: Json, at: Path) -> list[Fault]:
    """Return where the value does not fit the schema. With no schema, anything fits."""
    if schema is None:
        return []
    schema_text, value_text = jsontext.dumps(schema), jsontext.dumps(value)
    if schemas.is_cheap(schema_text, value_text):
        return schemas.mismatches(schema, value, at)
    return uow.off_lock((at, digest(schema_text), digest(value_text)), lambda: schemas.mismatches(schema, value, at))


def schema_error(faults: Sequence[Fault]) -> str | None:
    """Put an output's mismatches in one message, if there are any."""
    return f"{MISMATCH}: {'; '.join(map(str, faults))}"[:MAX_MESSAGE] if faults else None


def digest(text: bytes) -> bytes:
    return hashlib.blake2b(text, digest_size=16).digest()
