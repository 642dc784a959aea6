"""The API as the campaign's users know it from `Line`, over the engine's own actions."""

import asyncio
from contextlib import suppress
from functools import partial
from uuid import UUID

from django.db import OperationalError

from ctxmesh.engine import control, workflow_requests
from ctxmesh.engine.agents import transcript
from ctxmesh.engine.agents.executor import answer_late
from ctxmesh.engine.control import StartRequest
from ctxmesh.engine.conversations import state
from ctxmesh.engine.runs import event_json
from ctxmesh.engine.workflows import signals
from ctxmesh.errors import Refusal
from ctxmesh.inprocess import ADMIN, InProcessPlatform
from tests.chaos.line import PAUSE, Unexpected


class Api:
    def __init__(self, outside, chance, database, engine):
        self.platform = platform = InProcessPlatform(call=None)
        platform.store, platform.conversations, platform.engine = database, database.conversations, engine
        platform.turns = engine.env.executors[state.EXECUTOR]
        self._outside, self._chance, self._database, self._answers = outside, chance, database, {}

    async def get(self, path):
        await asyncio.sleep(self._chance.latency())
        match path.split("/")[2:]:
            case ["runs", id]:
                return self.platform.shown(UUID(id))
            case ["conversations", id]:
                return {"activeAgent": self._database.conversations.load(UUID(id)).active_agent}

    async def list(self, path):
        return [state.as_history(each) for each in self._database.conversations.messages[UUID(path.split("/")[3])]]

    async def events(self, path):
        id, seen = UUID(path.split("/")[3]), 0
        stream_id = self._database.runs[id].stream_id if id in self._database.runs else id
        while True:
            for event in self._database.events[stream_id][seen:]:
                seen += 1
                yield event_json(event)
            if seen == len(self._database.events[stream_id]):
                self._database.readers[stream_id].append(more := self._outside.create_future())
                await more

    async def post(self, path, body=None, key=None, tolerate=()):
        """Nobody waits for a cancel or a decision, so those race with each other and with all else."""
        action = partial(self._route, path.split("/")[2:], body)
        if path.endswith(("/cancel", "/resume")):
            return self.in_background(action, tolerate)
        return await self._request(partial(self._once, key, action) if key else action, tolerate)

    def in_background(self, action, tolerate):
        for _ in range(1 + self._chance.happens("request.doubled")):
            self._outside.start(self._request(action, tolerate, or_late="request.late"))

    def answer_late(self, run_id, key, reply):
        self.platform.engine.on_run(run_id, lambda uow, run: answer_late(uow, run, key, reply))

    def all_runs(self):
        runs = {id: self.platform.shown(id) for id in self._database.runs}
        for id, run in runs.items():
            if run["agent"] == "clerk":
                run["turns"] = [each.data for each in transcript.records(self._database.turn_log(id))]
        return [*runs.values()]

    async def _request(self, action, tolerate, or_late=None):
        await asyncio.sleep(self._chance.latency(or_late))
        while True:
            try:
                with suppress(OperationalError):
                    return action()
            except Refusal as refusal:
                if refusal.status in tolerate:
                    return {}
                if refusal.code != "tenant_quota_exceeded":
                    raise Unexpected(f"A request was answered {refusal.status}: {refusal.message}") from None
            await asyncio.sleep(PAUSE * self._chance.dice.uniform(1, 3))

    def _once(self, key, action):
        """An `Idempotency-Key` is saved in the transaction of what it stands for."""
        with self._database.transaction():
            if key not in self._answers:
                self._answers[key] = action()
            return self._answers[key]

    def _route(self, parts, body):
        platform, terms = self.platform, StartRequest(ADMIN, self.platform.namespace)
        match parts:
            case ["workflows", name, "runs"]:
                id = platform.start(terms, workflow_requests.for_caller(platform.catalog, ADMIN, name, body["input"]))
            case ["runs"]:
                target = body.get("agent"), body.get("team")
                id = platform.start(terms, control.agent_request(platform.catalog, ADMIN, body["input"], *target))
            case ["runs", id, "fork"]:
                id = platform.fork(ADMIN, UUID(id), body["fromStep"], body["latest"])
            case ["runs", id, "retry"]:
                id = platform.retry(ADMIN, UUID(id))
            case ["runs", id, "cancel"]:
                platform.control(ADMIN, UUID(id), control.cancel)
            case ["runs", id, "resume"]:
                approves = body["decision"] == "approve"
                platform.control(ADMIN, UUID(id), control.decide, approves, body["actionId"], output=body.get("output"))
            case ["runs", id, "signals", name]:
                platform.control(ADMIN, UUID(id), signals.send, name, body["payload"])
            case ["conversations"]:
                id = platform.open_conversation(ADMIN, None, body["team"])
            case ["conversations", id, "messages"]:
                id = platform.send(terms, UUID(id), body["input"], body["ifBusy"])
            case _:
                raise NotImplementedError(f"The simulation has no route {parts}")
        return {"id": str(id)}
