"""This module stands in for all that is between the engine and an agent: the worker's driver, launchers and the API."""

from collections.abc import Callable
from dataclasses import replace
from threading import Lock
from typing import TypeVar

from ctxmesh import jsontext
from ctxmesh.engine.agent_requests import narrowed, path_through, scopes_of
from ctxmesh.engine.agents import replies
from ctxmesh.engine.agents.executor import answer_late
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Outage, Reply, ToolCalls, ToolOutput
from ctxmesh.engine.agents.routing import ASK, DELEGATE, HAND_OFF
from ctxmesh.engine.mesh import deliveries, results
from ctxmesh.engine.mesh.results import HopResult, TransientFailure
from ctxmesh.engine.mesh.senders import Actor, Sender, parse_payload
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.engine.usage import Usage, reported_in
from ctxmesh.envelope import MessageHeaders
from ctxmesh.errors import Refusal
from ctxmesh.inprocess import InProcessPlatform
from ctxmesh.jsontext import Json
from ctxmesh.kit import Busy, Call, Failed, Identity, Later
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.testing.agents import Functions
from ctxmesh.wire import AgentReply, AgentRequest, plain

T = TypeVar("T")


class Network:
    """Takes the engine's calls to a test's functions, and their hops, messages and late answers back to the engine."""

    def __init__(self, functions: Functions, namespace: str) -> None:
        self.platform = InProcessPlatform(self._answer, namespace)
        self._functions = functions
        self._messages: dict[tuple[str, str, str], tuple[Json, str]] = {}
        """What was sent under each idempotency key of an agent and a user, and its message's id."""
        self._lock = Lock()  # an agent may hop from several threads

    def complete(self, invocation: Invocation, given: AgentReply) -> None:
        reply = _read(invocation, given)
        self.platform.engine.on_run(invocation.run.id, lambda uow, run: answer_late(uow, run, invocation.key, reply))
        self.platform.run_until_idle()

    def hop(self, call: "SandboxCall", peer: str, payload: Json, occurrence: int) -> Json:
        __tracebackhide__ = True

        def begin(sender: Sender) -> tuple[Sender, Json, MessageHeaders]:
            given, receiver = parse_payload(jsontext.dumps(payload)), sender.receiver()
            return sender, *sender.begin_hop(receiver, given)

        sender, body, message = self._as_sender(call, peer, "sync", occurrence, begin)
        result = self._deliver(call, sender, body, message)
        self._record(sender, message, result)
        match result.body:
            case {"error": {"type": type, "message": text}}:
                raise Failed(f"{peer}: {text}", type)
            case {"error": {"code": code, "message": text}}:
                raise Refusal(result.status, code, text, retry_after=result.retry_after)
        return result.body["output"]

    def send(self, call: "SandboxCall", peer: str, payload: Json, occurrence: int, idempotency_key: str | None) -> str:
        def accept(sender: Sender) -> str:
            given, key = (
                parse_payload(jsontext.dumps(payload)),
                (sender.name, sender.run.username, idempotency_key or ""),
            )
            if not (idempotency_key and key in self._messages):
                delivery = deliveries.accept(sender, given, idempotency_key)
                self._messages[key] = [sender.target, given], deliveries.headers_of(delivery).message_id
            request, message_id = self._messages[key]
            if request != [sender.target, given]:
                raise Refusal(409, "idempotency_conflict", "This Idempotency-Key was used for a different request.")
            return message_id

        return self._as_sender(call, peer, "async", occurrence, accept)

    def _answer(self, invocation: Invocation) -> Reply:
        __tracebackhide__ = True
        if invocation.tool:
            return ToolOutput(self._functions.use_tool(invocation.tool))
        actor = Actor(path_through(invocation.run), scopes_of(invocation.catalog, invocation.run), invocation.key)
        call = SandboxCall(self, invocation, actor, invocation.body(), invocation.key)
        try:
            outcome = self._functions.call(invocation.agent, call)
        except Busy as busy:
            message = f"{invocation.agent} answered with the HTTP status {busy.status}."
            return Outage(message, busy.retry_after, True, usage=Usage.from_json(reported_in(call.spent())))
        return replies.Later() if isinstance(outcome, Later) else _read(invocation, call.reply(outcome))

    def _as_sender(
        self, call: "SandboxCall", peer: str, mode: str, occurrence: int, action: Callable[[Sender], T]
    ) -> T:
        def locked(uow: UnitOfWork, run: Run) -> T | Refusal:
            sender = Sender(uow, run, call.actor, peer, mode, occurrence)
            sender.require_open_call()
            return sender.attempt(action)

        with self._lock:
            result = self.platform.engine.on_run(call.invocation.run.id, locked)
        if isinstance(result, Refusal):
            raise result
        return result

    def _record(self, sender: Sender, message: MessageHeaders, result: HopResult) -> None:
        with self._lock:
            self.platform.engine.on_run(
                sender.run.id, lambda uow, run: replace(sender, uow=uow, run=run).end_hop(message, result)
            )

    def _deliver(self, caller: "SandboxCall", sender: Sender, body: Json, message: MessageHeaders) -> HopResult:
        """Call a hop's callee. The clock stands still, so a busy one is called again with no pause."""
        __tracebackhide__ = True
        catalog, callee = self.platform.catalog, sender.target
        spec, path = catalog.all(AgentSpec)[callee], [*sender.actor.path, callee]
        actor = Actor(path, narrowed(sender.scopes, spec), sender.actor.call, message.depth, body["run"]["operationId"])
        seconds_left: float = min(spec.unavailable_seconds, spec.timeout_seconds)
        while True:
            call = SandboxCall(self, caller.invocation, actor, body, message.message_id)
            try:
                outcome = self._functions.call(callee, call)
                status, reply = (202, None) if isinstance(outcome, Later) else (200, call.reply(outcome).as_json())
            except Busy as busy:
                status, reply = busy.status, call.spent()
                seconds_left -= max(busy.retry_after, 1)
            result = results.judge(callee, status, jsontext.dumps(reply), catalog.guardrails(callee))
            if not isinstance(result, TransientFailure):
                return result
            self._record(sender, message, result.as_result())
            if seconds_left <= 0:
                return results.upstream_failure(result.cause)
            self._as_sender(caller, callee, "sync", sender.occurrence, Sender.receiver)  # a budget may be spent by now


class SandboxCall(Call):
    """A `Call` that reaches the Sandbox in place of a launcher and the platform."""

    def __init__(self, network: Network, invocation: Invocation, actor: Actor, body: Json, key: str) -> None:
        run = invocation.run
        headers = {"Idempotency-Key": key, "traceparent": run.traceparent}
        headers |= {"X-Conversation-Id": run.conversation_id} if run.conversation_id else {}
        actors = tuple(f"{run.namespace}/{each}" for each in reversed(actor.path))
        claims = {"sub": run.username, "aud": actors[0], "scope": " ".join(actor.scopes), "run": str(run.id)}
        request = AgentRequest.model_validate(jsontext.round_trip(body))
        super().__init__(request, headers, Identity(run.username, frozenset(actor.scopes), actors, claims))
        self._network, self.invocation, self.actor = network, invocation, actor

    def complete(self, outcome: object) -> None:
        if self.actor.hop_depth is not None:
            raise Refusal(403, "forbidden", "The callee of a synchronous hop cannot answer for the run.")
        self._network.complete(self.invocation, self.reply(outcome))

    def ask(self, peer: str, payload: Json) -> Json:
        __tracebackhide__ = True
        with self._occurrence("sync", peer, payload := plain(payload)) as occurrence:
            return self._network.hop(self, peer, payload, occurrence)

    async def aask(self, peer: str, payload: Json) -> Json:
        return self.ask(peer, payload)

    def send(self, peer: str, payload: Json, *, idempotency_key: str | None = None) -> str:
        with self._occurrence("async", peer, payload := plain(payload)) as occurrence:
            return self._network.send(self, peer, payload, occurrence, idempotency_key)


def _read(invocation: Invocation, given: AgentReply) -> Reply:
    """Hold a reply to the protocol and its limits, as if it had come over the wire."""
    try:
        jsontext.check_limits(body := given.as_json())
        reply = replies.parse(body)
    except (jsontext.JsonError, replies.Malformed) as error:
        return replies.Failed(f"The reply of {invocation.agent} {error}.")
    if isinstance(reply, ToolCalls) and (model := invocation.spec.model) and model.mcp_servers:
        # No server is asked what it has, so whatever is not the platform's own tool is taken to be one of theirs.
        own = DELEGATE, HAND_OFF, ASK
        return replace(
            reply, calls=[each if each["name"] in own else {**each, "server": "sandbox"} for each in reply.calls]
        )
    return reply
