"""What is counted as it happens. No label's value is a user's or an agent's own text, so the series are bounded."""

import logging
from collections.abc import Sequence

from apps.core import logs
from apps.telemetry.metrics import Counter, Histogram
from ctxmesh.engine.effects import Observation
from ctxmesh.engine.runs import Run
from ctxmesh.failures import FINAL

logger = logging.getLogger("ctxmesh.runs")

ALL = (
    FINISHED := Counter("ctxmesh_runs_finished", "Runs that have ended.", ("kind", "name", "status", "error")),
    RUN_SECONDS := Histogram("ctxmesh_run_seconds", "From a run's start to its end.", ("kind", "name")),
    CALL_SECONDS := Histogram("ctxmesh_agent_call_seconds", "How long one call to an agent took.", ("agent",)),
    TOKENS := Counter("ctxmesh_tokens", "Tokens that agents have reported.", ("agent", "direction")),
    ROUTED := Counter("ctxmesh_routed", "Delegations, transfers and hops that were allowed.", ("route",)),
    REFUSALS := Counter("ctxmesh_refusals", "Tool calls and hops that were refused.", ("route", "code")),
    GUARDRAIL_HITS := Counter("ctxmesh_guardrail_hits", "Matches of guardrail rules.", ("agent", "stage", "action")),
    DEAD_LETTERED := Counter("ctxmesh_dead_lettered", "Messages whose deliveries have all failed.", ("agent",)),
    REDELIVERIES := Counter("ctxmesh_redeliveries", "Calls that had to be made again.", ("reason",)),
)


def count(observations: Sequence[Observation]) -> None:
    for run, type, data in observations:
        match type:
            case "status" if data["status"] in FINAL:
                _ended(run)
            case "usage":
                TOKENS.add(run.namespace, run.label, "input", amount=data["inputTokens"])
                TOKENS.add(run.namespace, run.label, "output", amount=data["outputTokens"])
            case "route_error":
                REFUSALS.add(run.namespace, "tool", data["code"])
            case "hop" if data.get("code"):
                REFUSALS.add(run.namespace, "hop", data["code"])
            case "delegation" | "transfer" | "hop":
                ROUTED.add(run.namespace, type)
            case "guardrail":
                GUARDRAIL_HITS.add(run.namespace, run.label, data["stage"], data["action"])
            case "dead_letter":
                DEAD_LETTERED.add(run.namespace, run.label)
            case "redelivery":
                REDELIVERIES.add(run.namespace, data["reason"])
                with logs.about(run):  # an outage is logged once, as its agent's circuit opens
                    level = logging.WARNING if data["reason"].startswith("worker_") else logging.DEBUG
                    logger.log(level, "The call to %s was cut short: %s", run.label, data["reason"])


def _ended(run: Run) -> None:
    name, error = run.agent or run.workflow or "", run.error["type"] if run.error else ""
    FINISHED.add(run.namespace, run.kind, name, run.status, error)
    if run.started_at and run.finished_at:
        RUN_SECONDS.observe(run.namespace, run.kind, name, seconds=(run.finished_at - run.started_at).total_seconds())
    level = logging.INFO if error or not run.parent_id else logging.DEBUG
    if logger.isEnabledFor(level):
        with logs.about(run):  # not the error's message, which an agent may have written
            logger.log(level, "%s %s%s", run.label, run.status, "" if error in ("", run.status) else f": {error}")
