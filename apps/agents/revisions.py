"""This module tells the registry which revisions of agents must outlast the limit on history."""

from collections.abc import Collection, Iterable
from typing import Any

from apps.runs.models import Run


def in_use(namespace: str, agents: Collection[str]) -> Iterable[Any]:
    """Return each agent and revision that an unfinished run keeps."""
    unfinished = Run.objects.filter(namespace=namespace, agent__in=agents, finished_at=None)
    return unfinished.values_list("agent", "agent_revision").filter(agent_revision__isnull=False).distinct()
