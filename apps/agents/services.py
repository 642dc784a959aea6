"""This module takes an agent's late answer to a call that it replied 202 to."""

from uuid import UUID

from apps.agents import run_tokens
from apps.runs.runtime import engine
from ctxmesh.engine.agents import replies
from ctxmesh.engine.agents.executor import answer_late
from ctxmesh.engine.runs import Run
from ctxmesh.engine.store import Gone
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.errors import Refusal, not_found
from ctxmesh.jsontext import Json


def complete(run_id: UUID, token: str, body: Json) -> Run:
    claims = run_tokens.verify(token)
    if claims["run"] != str(run_id) or "hop" in claims:
        raise Refusal(403, "forbidden", "Only the run token of a call to this run's agent can answer it.")

    def action(uow: UnitOfWork, run: Run) -> Run:
        answer_late(uow, run, claims["call"], reply)
        return run

    try:
        reply = replies.parse(body)
        return engine.on_run(run_id, action)
    except replies.Malformed as error:
        raise Refusal(422, "invalid", f"The answer {error}.") from None
    except Gone:
        raise not_found("The run") from None
