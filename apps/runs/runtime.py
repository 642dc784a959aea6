"""This process's engine, and the places where the apps above this one plug into it from their `AppConfig.ready`."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from random import SystemRandom
from typing import Any

from django.conf import settings
from django.db.models import Model, QuerySet
from django.utils import timezone

from apps.core.periodic import PeriodicTask
from apps.runs.dispatch import publisher
from apps.runs.store import PostgresStore
from ctxmesh.engine.core import Engine
from ctxmesh.engine.effects import Effects, Observation
from ctxmesh.engine.transaction import Environment

Await = Callable[[Coroutine[Any, Any, Any]], Awaitable[Any]]
"""Runs a call so that it can be aborted, in which case it raises `CancelledError`."""


@dataclass
class Hooks:
    perform: Callable[[Any, Await], Awaitable[Any]] = field(init=False)
    """Does the work of a claim, on the worker's event loop, and returns its answer."""
    observers: list[Callable[[Sequence[Observation]], None]] = field(default_factory=list)
    """They are told what happened in each transaction once it has committed, and must not block."""
    worker_contexts: list[Callable[[], AbstractContextManager[object]]] = field(default_factory=list)
    """A worker runs inside these."""
    periodic_tasks: list[PeriodicTask] = field(default_factory=list)
    """Every worker runs these."""
    pruned_with_stream: list[tuple[type[Model], str]] = field(default_factory=list)
    """Models whose rows go when their stream does, each with the field that names the stream."""
    erased_with_run: list[tuple[type[Model], str]] = field(default_factory=list)
    """Models with a `run_id`, whose rows go when that run is erased, each with the field that names its stream."""
    keep_stream: list[QuerySet[Any]] = field(default_factory=list)
    """Rows with a `stream_id`. A stream that has one of them is not pruned."""


def _publish(effects: Effects) -> None:
    publisher.publish(effects)
    for observer in hooks.observers:
        observer(effects.observations)


hooks = Hooks()
engine = Engine(
    Environment(PostgresStore(), timezone.now, SystemRandom(), _publish, settings.APPROVAL_SECONDS, settings.TRACING)
)
