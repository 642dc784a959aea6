"""The Celery task that ends the MCP sessions of a run that has ended."""

from uuid import UUID

from celery import shared_task

from apps.agents import loading
from apps.agents.endings import END_SESSIONS
from apps.runs.worker.pool import CoroutineTask


@shared_task(name=END_SESSIONS, base=CoroutineTask)
async def end_sessions(namespace: str, run_id: str) -> None:
    end = await loading.load("apps.agents.hosted.sessions.end_those_of_run")
    await end(namespace, UUID(run_id))
