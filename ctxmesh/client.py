"""This module is a typed client of the REST API."""

import copy
import json
import math
import os
import random
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Literal, Self
from urllib.parse import quote

import httpx

from ctxmesh import jsontext, outages
from ctxmesh.errors import Fault, Refusal
from ctxmesh.jsontext import Json
from ctxmesh.manifests import read
from ctxmesh.wire import AgentReply, Applied, Conversation, DeadLetter, Event, Message, Resource, Run, plain

DEFAULT_URL = "http://127.0.0.1:8000"
MAX_POLL_SECONDS = 30
RETRY_SECONDS, MAX_RETRY_SECONDS = 0.5, 2


class Unreachable(Refusal):
    """No answer came, so the request may or may not have been carried out."""

    def __init__(self, message: str) -> None:
        super().__init__(503, "unreachable", message)


class Client:
    """A client of one ctxmesh server. Every call that the server refuses raises `Refusal`. One client can be shared by
    threads.

    `url`, `token` and `namespace` default to CTXMESH_URL, CTXMESH_TOKEN and CTXMESH_NAMESPACE. `wait` and the streams
    ride out an outage of up to `patience` seconds.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, namespace: str | None = None, patience: float = 60
    ) -> None:
        self.url = (url or os.environ.get("CTXMESH_URL") or DEFAULT_URL).rstrip("/")
        self.namespace = namespace or os.environ.get("CTXMESH_NAMESPACE") or "default"
        self._patience = patience
        token = (token or os.environ.get("CTXMESH_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise Refusal(401, "unauthenticated", "The token holds characters that no token has. Copy it again.")
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(MAX_POLL_SECONDS + 60, connect=10),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def within(self, namespace: str) -> Self:
        """Return a client for another namespace, on the same connections."""
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def whoami(self) -> Json:
        return self.request("GET", "/api/whoami")

    # Resources. `plural` is as in the routes: "workflows", "agentdeployments", "tenants"…

    def apply(self, manifests: Path | Iterable[Json], *, dry_run: bool = False) -> Applied:
        """Store all of the manifests, or none. Those that name no namespace get this client's."""
        if isinstance(manifests, Path):
            manifests = [document.value for document in read(manifests.read_bytes(), str(manifests))]
        body = {"apiVersion": "v1", "kind": "List", "items": list(manifests)}
        return Applied.model_validate(
            self.request("POST", "/api/apply", body, namespace=self.namespace, dryRun=dry_run)
        )

    def resources(self, plural: str) -> Iterator[Resource]:
        return map(Resource.model_validate, self._list(self._collection(plural)))

    def resource(self, plural: str, name: str) -> Resource:
        return Resource.model_validate(self.request("GET", f"{self._collection(plural)}/{_segment(name)}"))

    def delete(self, plural: str, name: str) -> None:
        self.request("DELETE", f"{self._collection(plural)}/{_segment(name)}")

    # Starting runs. With the same `idempotency_key`, a repeated call gives the same run.

    def start_workflow(
        self,
        workflow: str | Mapping[str, Json],
        input: Json,
        *,
        require_approval: bool = False,
        conversation_id: str | None = None,
        scopes: Sequence[str] | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        """Start a stored workflow by its name, or an inline one from its spec."""
        options = _given(requireApproval=require_approval or None, conversationId=conversation_id, scopes=scopes)
        body = {"namespace": self.namespace, "input": input, **options}
        if isinstance(workflow, str):
            return self._run(f"/api/workflows/{_segment(workflow)}/runs", body, idempotency_key)
        return self._run("/api/workflows/runs", {**body, "spec": workflow}, idempotency_key)

    def start_agent(
        self,
        agent: str,
        input: Json,
        *,
        plan: bool = False,
        scopes: Sequence[str] | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        options = _given(agent=agent, plan=plan or None, scopes=scopes)
        return self._run("/api/runs", {"namespace": self.namespace, "input": input, **options}, idempotency_key)

    def start_team(
        self,
        team: str,
        input: Json,
        *,
        plan: bool = False,
        scopes: Sequence[str] | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        options = _given(team=team, plan=plan or None, scopes=scopes)
        return self._run("/api/runs", {"namespace": self.namespace, "input": input, **options}, idempotency_key)

    def fork(self, run_id: str, from_step: str, *, latest: bool = False, idempotency_key: str | None = None) -> Run:
        body = {"fromStep": from_step, "latest": latest}
        return self._run(f"{_run_path(run_id)}/fork", body, idempotency_key)

    # Watching runs

    def run(self, run_id: str, *, wait: float | None = None) -> Run:
        """Fetch a run.

        With `wait`, the server holds its answer for up to that many seconds, until the run is at rest.
        """
        return Run.model_validate(self.request("GET", _run_path(run_id), wait=wait))

    def runs(
        self,
        *,
        status: str | None = None,
        workflow: str | None = None,
        agent: str | None = None,
        conversation_id: str | None = None,
        root: bool = False,
    ) -> Iterator[Run]:
        filters = {"status": status, "workflow": workflow, "agent": agent, "conversationId": conversation_id}
        return map(Run.model_validate, self._list("/api/runs", namespace=self.namespace, root=root or None, **filters))

    def wait(self, run_id: str, timeout: float = math.inf) -> Run:
        """Return the run once it is final or needs a person. Raise `TimeoutError` after `timeout` seconds."""
        deadline, retrier = time.monotonic() + timeout, _Retrier(self._patience)
        while True:
            with retrier.tolerated():
                run = self.run(run_id, wait=round(max(0, min(deadline - time.monotonic(), MAX_POLL_SECONDS)), 3))
                if run.is_at_rest:
                    return run
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Run {run_id} is still going after {timeout:g} s.")

    def tree(self, run_id: str, *, most: int | None = None) -> list[Run]:
        """Return the run and its descendants, oldest first."""
        return [Run.model_validate(each) for each in islice(self._list(f"{_run_path(run_id)}/tree"), most)]

    def events(self, run_id: str) -> Iterator[Event]:
        """Return the events so far, those of descendants included."""
        return map(Event.model_validate, self._list(f"{_run_path(run_id)}/events"))

    def stream(self, run_id: str, after: int | None = None) -> Iterator[Event]:
        """Yield every event past `after`, live, until the run is final. A broken stream resumes where it stopped."""
        retrier, was_final = _Retrier(self._patience), False
        while True:
            with retrier.tolerated():
                for event in self._server_sent(f"{_run_path(run_id)}/events", after, retrier):
                    after = event.seq or after
                    yield event
                # A stream also ends when its server stops. Only one opened on a final run is known to be whole.
                if was_final:
                    return
                was_final = self.run(run_id, wait=1).is_final

    # Controlling runs

    def cancel(self, run_id: str) -> Run:
        return self._run(f"{_run_path(run_id)}/cancel", {})

    def approvals(self) -> Iterator[Run]:
        """Return the runs, in any namespace and at any depth, that wait for this user's decision."""
        return map(Run.model_validate, self._list("/api/approvals"))

    def resume(
        self,
        run_id: str,
        decision: Literal["approve", "deny"],
        *,
        action_id: str | None = None,
        reason: str | None = None,
    ) -> Run:
        """Approve or deny what a run asks.

        With `action_id`, a `requires_action.id`, it is refused if the run has since asked something else.
        """
        return self._run(f"{_run_path(run_id)}/resume", _given(decision=decision, actionId=action_id, reason=reason))

    def complete(self, run_id: str, reply: AgentReply) -> None:
        """Send an agent's late answer. The client's token is the run token of the call that it answers."""
        self.request("POST", f"{_run_path(run_id)}/complete", reply.as_json())

    # Conversations

    def start_conversation(self, *, team: str | None = None, agent: str | None = None) -> Conversation:
        body = _given(namespace=self.namespace, team=team, agent=agent)
        return Conversation.model_validate(self.request("POST", "/api/conversations", body))

    def conversation(self, conversation_id: str) -> Conversation:
        return Conversation.model_validate(self.request("GET", _conversation_path(conversation_id)))

    def messages(self, conversation_id: str) -> Iterator[Message]:
        return map(Message.model_validate, self._list(f"{_conversation_path(conversation_id)}/messages"))

    def send(
        self,
        conversation_id: str,
        input: Json,
        *,
        if_busy: Literal["enqueue", "reject", "interrupt"] = "enqueue",
        idempotency_key: str | None = None,
    ) -> Run:
        body = {"input": input, "ifBusy": if_busy}
        return self._run(f"{_conversation_path(conversation_id)}/messages", body, idempotency_key)

    def answer(self, run_id: str, timeout: float = math.inf) -> Run:
        """Wait like `wait`, but follow any handoffs, and return the run that answers the user."""
        deadline = time.monotonic() + timeout
        run = self.wait(run_id, timeout)
        while run.handoff_to_run_id:
            run = self.wait(run.handoff_to_run_id, max(0, deadline - time.monotonic()))
        return run

    def conversation_events(self, conversation_id: str) -> Iterator[Event]:
        return map(Event.model_validate, self._list(f"{_conversation_path(conversation_id)}/events"))

    def conversation_stream(self, conversation_id: str, after: int | None = None) -> Iterator[Event]:
        """Yield a conversation's events like `stream`, for as long as the caller reads."""
        retrier = _Retrier(self._patience)
        while True:
            with retrier.tolerated():
                for event in self._server_sent(f"{_conversation_path(conversation_id)}/events", after, retrier):
                    after = event.seq or after
                    yield event
                time.sleep(RETRY_SECONDS)

    # Dead letters

    def dead_letters(self, registry: str) -> Iterator[DeadLetter]:
        return map(DeadLetter.model_validate, self._list(self._dead_letters(registry)))

    def redrive(self, registry: str, letter_id: str) -> Run:
        """Deliver a dead letter again, and return the run that does so."""
        return self._run(f"{self._dead_letters(registry)}/{_segment(letter_id)}/redrive", {})

    def discard(self, registry: str, letter_id: str) -> None:
        self.request("DELETE", f"{self._dead_letters(registry)}/{_segment(letter_id)}")

    def request(self, method: str, path: str, body: Json = None, key: str | None = None, /, **query: Json) -> Json:
        """Call any route of the API, and return its JSON.

        `body` may hold pydantic models; `key` is an idempotency key.
        """
        content = None if body is None else jsontext.dumps(plain(body))
        headers = _given(**{"Content-Type": content and "application/json", "Idempotency-Key": key})
        with self._reaching():
            response = self._http.request(
                method, self.url + path, content=content, headers=headers, params=_given(**query) or None
            )
        return read_answer(response)

    def _run(self, path: str, body: Json, idempotency_key: str | None = None) -> Run:
        return Run.model_validate(self.request("POST", path, body, idempotency_key))

    def _list(self, path: str, **query: Json) -> Iterator[Json]:
        page = self.request("GET", path, limit=200, **query)
        yield from page["results"]
        while page["next"]:
            # Only the query is taken: behind a proxy the server may not know its own address.
            page = self.request("GET", f"{path}?{httpx.URL(page['next']).query.decode()}")
            yield from page["results"]

    def _server_sent(self, path: str, after: int | None, retrier: "_Retrier") -> Iterator[Event]:
        headers = {"Accept": "text/event-stream", **({"Last-Event-ID": str(after)} if after else {})}
        with self._reaching(), self._http.stream("GET", self.url + path, headers=headers) as response:
            if not response.is_success:
                response.read()
                read_answer(response)
            retrier.end()
            # Split as bytes: `iter_lines` would also break at U+2028 and its kin, which JSON leaves as they are.
            unfinished = b""
            for chunk in response.iter_bytes():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                yield from (Event.model_validate(json.loads(line[5:])) for line in lines if line.startswith(b"data:"))

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx.TransportError, httpx.InvalidURL) as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise Unreachable(f"Cannot reach ctxmesh at {self.url}: {cause}. Check CTXMESH_URL.") from error

    def _collection(self, plural: str) -> str:
        if plural == "tenants":
            return "/api/tenants"
        return f"/api/namespaces/{_segment(self.namespace)}/{_segment(plural)}"

    def _dead_letters(self, registry: str) -> str:
        return f"{self._collection('agentregistries')}/{_segment(registry)}/dead-letters"


class _Retrier:
    """A retry policy that lets a loop try again, with back-off, while the server is away, but not for ever."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._deadline, self._failures = math.inf, 0

    @contextmanager
    def tolerated(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self._deadline = min(self._deadline, time.monotonic() + self._patience)
            if refusal.status not in (429, 502, 503, 504) or time.monotonic() >= self._deadline:
                raise
            self._failures += 1
            pause = outages.backoff(self._failures, RETRY_SECONDS, MAX_RETRY_SECONDS, random.random())
            time.sleep(min(refusal.retry_after or pause, self._patience))
        else:
            self.end()

    def end(self) -> None:
        self._deadline, self._failures = math.inf, 0


def read_answer(response: httpx.Response) -> Json:
    """Return the JSON of a successful response. For any other, raise the `Refusal` that it holds."""
    try:
        body: Json = response.json() if response.content else None
        if response.is_success:
            return body
        error = body["error"]
        faults = [Fault((each["path"],) if each["path"] else (), each["message"]) for each in error.get("details", ())]
        retry_after = response.headers.get("Retry-After", "")
        seconds = int(retry_after) if retry_after.isdecimal() else None
        refusal = Refusal(response.status_code, error["code"], error["message"], faults, seconds)
    except (ValueError, LookupError, TypeError, AttributeError):
        message = f"{response.url} answered {response.status_code}, and not as ctxmesh does. Check the address."
        refusal = Refusal(response.status_code, "unexpected_answer", message)
    raise refusal


def _given(**fields: Json) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value is not None}


def _segment(name: str) -> str:
    """Quote a name as one segment of a path, whatever is in it. Dots are escaped because `..` would climb."""
    return quote(str(name), safe="", errors="replace").replace(".", "%2E")


def _run_path(run_id: str) -> str:
    return f"/api/runs/{_segment(run_id)}"


def _conversation_path(conversation_id: str) -> str:
    return f"/api/conversations/{_segment(conversation_id)}"
