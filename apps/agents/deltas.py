"""This module publishes an agent's text to event-stream clients as it is written.

It is never stored, and may be lost.
"""

import asyncio
from typing import Self

from django.utils import timezone

from apps.runs import pubsub
from apps.runs.dispatch import publisher
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.runs import timestamp

INTERVAL_SECONDS = 0.05
"""What is written within this time goes as one notice."""


class LiveText:
    """The text of one call, as a context manager. It never waits for Redis, and all is sent before the call's end."""

    def __init__(self, call: Invocation) -> None:
        self._call = call
        self._offset = 0
        self._unsent: list[str] = []
        self._pause: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._pause:
            self._pause.cancel()
        if self._unsent and not error_type:
            self._publish()

    def write(self, text: str) -> None:
        if not text or self._call.catalog.guardrails(self._call.agent).applies_to("output"):
            return  # only a whole text can be screened
        self._unsent.append(text)
        if self._pause is None:
            self._publish_and_pause()

    def restart(self) -> None:
        """Begin the text again, as when another provider takes over."""
        self._offset, self._unsent = 0, []

    def _publish_and_pause(self) -> None:
        self._pause = None
        if self._unsent:
            self._publish()
            self._pause = asyncio.get_running_loop().call_later(INTERVAL_SECONDS, self._publish_and_pause)

    def _publish(self) -> None:
        run, text = self._call.run, "".join(self._unsent)
        data = {"agent": run.agent, "turn": run.state["turn"], "offset": self._offset, "text": text}
        event = {"seq": None, "runId": str(run.id), "type": "delta", "at": timestamp(timezone.now()), "data": data}
        publisher.push(publisher.Notice(pubsub.delta(run.stream_id, [*run.lineage, run.id], event)))
        self._offset, self._unsent = self._offset + len(text), []
