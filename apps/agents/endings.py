"""This module has a worker end a run's MCP sessions, however the run ended and whichever process ended it."""

from collections.abc import Sequence

from apps.runs.dispatch import publisher
from ctxmesh.engine.effects import Observation
from ctxmesh.failures import FINAL

END_SESSIONS = "ctxmesh.end_sessions"


def observe(observations: Sequence[Observation]) -> None:
    """Send the task for each run that has ended with a session. If it is lost, the server lets the session expire."""
    for run, type, data in observations:
        has_ended = type == "status" and data["status"] in FINAL
        if has_ended and any(each and each["id"] for each in run.state.get("sessions", {}).values()):
            publisher.push(publisher.TaskCall(END_SESSIONS, (run.namespace, str(run.id))))
