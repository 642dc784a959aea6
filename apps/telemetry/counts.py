"""What is counted as it happens. No label's value is a user's or an agent's own text, so the series are bounded."""

import logging
from collections.abc import Callable, Sequence
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram

from apps.core import logs
from apps.telemetry.metrics import FleetSums
from ctxmesh.engine.effects import Observation
from ctxmesh.engine.runs import Run
from ctxmesh.failures import FINAL

logger = logging.getLogger("ctxmesh.runs")

BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 86400)

_registry = CollectorRegistry()
sums = FleetSums(_registry)


def _counter(name: str, help: str, *labels: str) -> Callable[..., Counter]:
    """Return a function from label values to their series. It is cached, since `labels` costs more than counting."""
    return cache(Counter(name, help, ("namespace", *labels), registry=_registry).labels)


def _histogram(name: str, help: str, *labels: str) -> Callable[..., Histogram]:
    return cache(Histogram(name, help, ("namespace", *labels), registry=_registry, buckets=BUCKETS).labels)


FINISHED = _counter("ctxmesh_runs_finished", "Runs that have ended.", "kind", "name", "status", "error")
RUN_SECONDS = _histogram("ctxmesh_run_seconds", "From a run's start to its end.", "kind", "name")
CALL_SECONDS = _histogram("ctxmesh_agent_call_seconds", "How long one call to an agent took.", "agent")
TOKENS = _counter("ctxmesh_tokens", "Tokens that agents have reported.", "agent", "direction")
CACHED_TOKENS = _counter("ctxmesh_cached_tokens", "Input tokens that came from a provider's cache.", "agent")
COST = _counter("ctxmesh_cost_usd", "What agents' calls have cost, where that is known.", "agent")
ROUTED = _counter("ctxmesh_routed", "Delegations, transfers and hops that were allowed.", "route")
REFUSALS = _counter("ctxmesh_refusals", "Tool calls and hops that were refused.", "route", "code")
GUARDRAIL_HITS = _counter("ctxmesh_guardrail_hits", "Matches of guardrail rules.", "agent", "stage", "action")
DEAD_LETTERED = _counter("ctxmesh_dead_lettered", "Messages whose deliveries have all failed.", "agent")
REDELIVERIES = _counter("ctxmesh_redeliveries", "Calls that had to be made again.", "reason")


def count(observations: Sequence[Observation]) -> None:
    for run, type, data in observations:
        match type:
            case "status" if data["status"] in FINAL:
                _ended(run)
            case "usage":
                TOKENS(run.namespace, run.label, "input").inc(data["inputTokens"])
                TOKENS(run.namespace, run.label, "output").inc(data["outputTokens"])
                CACHED_TOKENS(run.namespace, run.label).inc(data["cachedInputTokens"])
                if data["costUsd"] is not None:
                    COST(run.namespace, run.label).inc(data["costUsd"])
            case "route_error":
                REFUSALS(run.namespace, "tool", data["code"]).inc()
            case "hop" if data.get("code"):
                REFUSALS(run.namespace, "hop", data["code"]).inc()
            case "delegation" | "transfer" | "hop":
                ROUTED(run.namespace, type).inc()
            case "guardrail":
                GUARDRAIL_HITS(run.namespace, run.label, data["stage"], data["action"]).inc()
            case "dead_letter":
                DEAD_LETTERED(run.namespace, run.label).inc()
            case "redelivery":
                REDELIVERIES(run.namespace, data["reason"]).inc()
                with logs.about(run):  # an outage is logged once, as its agent's circuit opens
                    level = logging.WARNING if data["reason"].startswith("worker_") else logging.DEBUG
                    logger.log(level, "The call to %s was cut short: %s", run.label, data["reason"])


def _ended(run: Run) -> None:
    name, error = run.agent or run.workflow_name or "", run.error["type"] if run.error else ""
    FINISHED(run.namespace, run.kind, name, run.status, error).inc()
    if run.started_at and run.finished_at:
        seconds = max(0, (run.finished_at - run.started_at).total_seconds())  # they may come from two machines' clocks
        RUN_SECONDS(run.namespace, run.kind, name).observe(seconds)
    level = logging.INFO if error or not run.parent_id else logging.DEBUG
    if logger.isEnabledFor(level):
        with logs.about(run):  # not the error's message, which an agent may have written
            logger.log(level, "%s %s%s", run.label, run.status, "" if error in ("", run.status) else f": {error}")
