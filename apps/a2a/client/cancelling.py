"""This module asks A2A servers to cancel their tasks. It is apart from `releasing` because `a2a` is slow to import."""

import asyncio
import logging
import time
from collections.abc import Sequence

from a2a.types import CancelTaskRequest
from pydantic import ValidationError

from apps.a2a.client.remote import Remote, RemoteError
from apps.a2a.models import RemoteTask
from apps.agents import credentials
from apps.core import connections
from apps.registry import catalogs
from apps.runs.runtime import engine
from apps.runs.worker import calls
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import NewerVersion
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog

logger = logging.getLogger(__name__)

TOKEN_SECONDS = 60


def cancel(tasks: Sequence[RemoteTask], seconds: float) -> dict[str, str]:
    """Ask for each task to be cancelled. Return the error of each that is worth another try, by its key."""
    errors, requests = {}, {}
    with connections.borrowed():
        runs = {run.id: run for run in engine.env.store.load_runs([task.run_id for task in tasks])}
        for task in tasks:
            try:
                if (run := runs.get(task.run_id)) and (remote := _remote(run, task)):
                    requests[task.pk] = calls.submit(_request_cancel(remote, task, seconds))
            except (credentials.Missing, NewerVersion) as error:
                errors[task.pk] = str(error)
    return errors | {key: why for key, request in requests.items() if (why := request.result())}


def _remote(run: Run, task: RemoteTask) -> Remote | None:
    """Return the server that has the task, or None if its address is no longer known."""
    catalog, agent = catalogs.current(run.namespace), run.agent or ""
    spec = _spec_of(run, catalog)
    if spec is None or spec.protocol != "a2a" or not (spec.endpoint or catalog.endpoint(agent)):
        logger.warning("Gave up cancelling the A2A task of run %s: the server of %s is no longer known", run.id, agent)
        return None
    return Remote.of(Invocation(run, agent, spec, catalog, f"{task.pk}:cancel", time.time() + TOKEN_SECONDS))


def _spec_of(run: Run, catalog: Catalog) -> AgentSpec | None:
    """Return the revision that the run worked under, which outlives its agent, or today's if that is not kept."""
    agent, number = run.agent or "", run.agent_revision
    if number and (written := engine.env.store.load_agent(run.namespace, agent, number)):
        try:
            return AgentSpec.model_validate(written)
        except ValidationError:
            raise NewerVersion(f"Revision {number} of {agent} cannot be read.") from None
    if (AgentSpec, agent) in catalog.unreadable:
        raise NewerVersion(f"The spec of {agent} cannot be read.")
    return catalog.get(AgentSpec, agent)


async def _request_cancel(remote: Remote, task: RemoteTask, seconds: float) -> str | None:
    """Send one cancel request, and return its error if it is worth another try."""
    try:
        async with asyncio.timeout(seconds), remote.connected() as (client, _):
            await client.cancel_task(CancelTaskRequest(id=task.task_id))
    except TimeoutError:
        return "did not answer in time"
    except RemoteError as error:  # a refusal is the server's last word, as when the task has ended already
        return str(error) if error.is_transient else None
    return None
