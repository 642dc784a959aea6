"""An agent's answer to a call that it replied 202 to."""

from uuid import UUID

from apps.agents import identity, replies, screening
from apps.agents.executor import AgentExecutor, open_call
from apps.runs.engine import executors, locking, transitions
from apps.runs.models import Run
from ctxmesh.errors import Refusal, not_found
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec


def complete(run_id: UUID, token: str, body: Json) -> Run:
    """It may come before the 202 is recorded. The run then moves on, and the worker finds nothing left to record."""
    claims = identity.verify(token)
    if claims["run"] != str(run_id) or "hop" in claims:
        raise Refusal(403, "forbidden", "Only the run token of a call to this run's agent can answer it.")
    try:
        reply = replies.parse(body)
        with locking.tree_of(run_id) as tree:
            run = tree.get(run_id)
            executor, spec = executors.of(run), tree.catalog.get(AgentSpec, run.agent or "")
            if claims["call"] != open_call(run) or spec is None or not isinstance(executor, AgentExecutor):
                raise Refusal(409, "call_closed", f"The call is no longer open: the run is {run.status}.")
            schema = executor.output_schema(tree, run, spec) if executor.checks_output else None
            transitions.record(tree, run, screening.judge(reply, tree.catalog.guardrails(run.agent or ""), schema))
    except replies.Malformed as error:
        raise Refusal(422, "invalid", f"The answer {error}.") from None
    except locking.Unavailable:
        raise not_found("The run") from None
    return run
