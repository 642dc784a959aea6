"""This module gives an agent the call that it is answering, through which it can reach its peers and the platform."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from threading import Lock
from typing import Any
from urllib.parse import quote

import httpx

from ctxmesh import jsontext
from ctxmesh.client import Client, read_answer
from ctxmesh.envelope import digest
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.kit.identity import Identity
from ctxmesh.kit.replies import Failed, reply_for
from ctxmesh.wire import AgentReply, AgentRequest, Usage, plain

DEFAULT_OUTBOUND = "http://127.0.0.1:2997"
PASSED_ON = ("Authorization", "traceparent", "tracestate")


class Call:
    """One call to an agent. It is the second argument of the agent's function, if that takes one."""

    def __init__(
        self,
        request: AgentRequest,
        headers: Mapping[str, str] | None = None,
        identity: Identity | None = None,
        platform: str | None = None,
    ) -> None:
        self.request = request
        self.run = request.run
        self.history = request.history
        self.tools = {tool.name: tool for tool in request.tools}
        self.tool_results = request.tool_results
        self.state = request.state
        self.headers = httpx.Headers(headers, encoding="latin-1")
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.idempotency_key: str | None = self.headers.get("Idempotency-Key")
        self.conversation_id: str | None = self.headers.get("X-Conversation-Id")
        self.usage: Usage | None = None
        self._sent: set[tuple[str, int]] = set()
        self._lock = Lock()
        self._identity = identity
        self._platform = platform

    @property
    def identity(self) -> Identity:
        """Return the verified user."""
        if self._identity is None:
            raise RuntimeError("This agent verifies no tokens. Declare it with @agent(audience='NAMESPACE/NAME').")
        return self._identity

    def chat(self) -> list[dict[str, str]]:
        """Return the history and then the input as `{"role", "content"}` messages, the form that frameworks take.

        Content that is not text is given as JSON.
        """
        said = [*((each.role, each.content) for each in self.history), ("user", self.request.input)]
        return [{"role": role, "content": _as_text(content)} for role, content in said]

    def results(self) -> dict[str, str]:
        """Return the last turn's tool results as text for a model, by the ids of their calls."""
        return {
            each.id: f"Error ({each.code}): {_as_text(each.content)}" if each.is_error else _as_text(each.content)
            for each in self.tool_results
        }

    def spend(
        self, input_tokens: int = 0, output_tokens: int = 0, cached_input_tokens: int = 0, cost_usd: float | None = None
    ) -> None:
        """Report a model's tokens and their cost, which count toward the run's budget. Reports add up.

        The cached tokens are among the input tokens.
        """
        spent: dict[str, Any] = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        if cached_input_tokens:
            spent["cached_input_tokens"] = cached_input_tokens
        if cost_usd is not None:
            spent["cost_usd"] = float(cost_usd)  # price lists give a Decimal
        with self._lock:
            so_far = self.usage.model_dump(exclude_unset=True) if self.usage else {}
            self.usage = Usage(**so_far | {name: so_far.get(name, 0) + more for name, more in spent.items()})

    def spent(self) -> Json:
        """Return a body that reports the usage, and is no reply."""
        return AgentReply(usage=self.usage).as_json()

    def reply(self, outcome: object) -> AgentReply:
        reply = reply_for(outcome)
        return reply.model_copy(update={"usage": self.usage}) if self.usage else reply

    def complete(self, outcome: object) -> None:
        """Answer a call that returned `Later()`, with an output, `Tools` or a `Failed`."""
        with Client(self._platform, self.token) as client:
            client.complete(self.run.id, self.reply(outcome))

    def ask(self, peer: str, payload: Json) -> Json:
        """Call a peer through the launcher, and return its output.

        Raise `Failed` if the peer fails, and `Refusal` if the mesh refuses.
        """
        with self._occurrence("sync", peer, payload := plain(payload)) as occurrence, _reaching_launcher():
            return _answer(peer, _launcher().send(self._hop("sync", peer, payload, occurrence)))["output"]

    async def aask(self, peer: str, payload: Json) -> Json:
        """Call a peer like `ask`, from a coroutine."""
        with self._occurrence("sync", peer, payload := plain(payload)) as occurrence, _reaching_launcher():
            async with httpx.AsyncClient(**_client_options()) as client:
                return _answer(peer, await client.send(self._hop("sync", peer, payload, occurrence)))["output"]

    def send(self, peer: str, payload: Json, *, idempotency_key: str | None = None) -> str:
        """Have `payload` delivered to a peer durably, without waiting for it. Returns the message's id."""
        with self._occurrence("async", peer, payload := plain(payload)) as occurrence, _reaching_launcher():
            request = self._hop("async", peer, payload, occurrence)
            if idempotency_key:
                request.headers["Idempotency-Key"] = idempotency_key
            return str(_answer(peer, _launcher().send(request))["messageId"])

    @contextmanager
    def _occurrence(self, mode: str, peer: str, payload: Json) -> Iterator[int]:
        """Number the hops that are alike, so that each is an operation of its own.

        One that fails gives its number back, since to ask again is then a retry.
        """
        alike = digest(jsontext.canonical([mode, peer.rpartition("/")[2], payload]).encode())
        with self._lock:
            number = next(each for each in count(1) if (alike, each) not in self._sent)
            self._sent.add((alike, number))
        try:
            yield number
        except BaseException:
            self._sent.remove((alike, number))
            raise

    def _hop(self, mode: str, peer: str, payload: Json, occurrence: int) -> httpx.Request:
        passed_on = {name: self.headers[name] for name in PASSED_ON if name in self.headers}
        return httpx.Request(
            "POST",
            f"{_outbound()}/a2a/{quote(peer, safe='')}",
            content=jsontext.dumps(payload),
            params={"mode": mode, "occurrence": occurrence},
            headers={"Content-Type": "application/json", **passed_on},
        )


def _as_text(content: Json) -> str:
    return content if isinstance(content, str) else jsontext.dumps(content).decode()


def _answer(peer: str, response: httpx.Response) -> Json:
    with suppress(ValueError):
        match response.json():
            case {"error": {"type": str(type), "message": str(message)}}:
                raise Failed(f"{peer}: {message}", type if type in list(FailureType) else FailureType.AGENT_ERROR)
    return read_answer(response)


@contextmanager
def _reaching_launcher() -> Iterator[None]:
    try:
        yield
    except httpx.TransportError as error:
        raise Failed(f"No launcher answers at {_outbound()}: {error}", FailureType.TOOL_ERROR) from error


def _outbound() -> str:
    return os.environ.get("CTXMESH_OUTBOUND_URL", DEFAULT_OUTBOUND).rstrip("/")


@cache
def _client_options() -> dict[str, Any]:
    # The launcher is a neighbour, so no proxy applies, and it keeps the deadline. A TLS context is slow to make.
    timeout, tls = httpx.Timeout(None, connect=5), httpx.create_ssl_context()
    return {"trust_env": False, "timeout": timeout, "limits": httpx.Limits(), "verify": tls}


@cache
def _launcher() -> httpx.Client:
    return httpx.Client(**_client_options())
