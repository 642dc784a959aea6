"""This module holds the typed clients of the REST API.

Each method is written once, in `AsyncClient`, and `Client` has one line for it. `ctxmesh.transport` says how.
"""

import copy
import inspect
import json
import math
import os
import random
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import aclosing, asynccontextmanager, contextmanager
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar, Concatenate, Literal, ParamSpec, Self, TypeVar
from urllib.parse import quote

import httpx

from ctxmesh import jsontext, outages
from ctxmesh.errors import Fault, Refusal
from ctxmesh.failures import AT_REST, Status
from ctxmesh.jsontext import Json
from ctxmesh.manifests import read
from ctxmesh.transport import AsyncTransport, BlockingTransport, Transport, finish, iterate
from ctxmesh.wire import (
    AgentReply,
    Applied,
    Conversation,
    DeadLetter,
    Delta,
    Event,
    Message,
    ModelTurn,
    Recording,
    Resource,
    Revision,
    Run,
    ToolTurn,
    Turn,
    plain,
)

DEFAULT_URL = "http://127.0.0.1:8000"
MAX_POLL_SECONDS = 30
RETRY_SECONDS, MAX_RETRY_SECONDS = 0.5, 2

P = ParamSpec("P")
T = TypeVar("T")
Token = str | Callable[[], str]
AsyncToken = Token | Callable[[], Awaitable[str]]


class Unreachable(Refusal):
    """No answer came, so the request may or may not have been carried out."""

    def __init__(self, message: str) -> None:
        super().__init__(503, "unreachable", message)


class AsyncClient:
    """A client of one ctxmesh server, for asyncio. Every call that the server refuses raises `Refusal`.

    `url`, `token` and `namespace` default to CTXMESH_URL, CTXMESH_TOKEN and CTXMESH_NAMESPACE. `wait` and the streams
    ride out an outage of up to `patience` seconds. `token` may be a function, which is asked before each request.
    """

    _transport_class: ClassVar[type[Transport]] = AsyncTransport

    def __init__(
        self,
        url: str | None = None,
        token: AsyncToken | None = None,
        namespace: str | None = None,
        patience: float = 60,
    ) -> None:
        self.url = (url or os.environ.get("CTXMESH_URL") or DEFAULT_URL).rstrip("/")
        self.namespace = namespace or os.environ.get("CTXMESH_NAMESPACE") or "default"
        self._patience = patience
        self._token = token if callable(token) else _checked_token(token or os.environ.get("CTXMESH_TOKEN", ""))
        self._transport = self._transport_class(
            timeout=httpx.Timeout(MAX_POLL_SECONDS + 60, connect=10),
            # Every wait and stream holds a connection, so a cap would make other calls queue behind them.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.close()

    def within(self, namespace: str) -> Self:
        """Return a client for another namespace, on the same connections."""
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def with_token(self, token: AsyncToken) -> Self:
        """Return a client for another user, on the same connections."""
        other = copy.copy(self)
        other._token = token if callable(token) else _checked_token(token)
        return other

    async def whoami(self) -> Json:
        return await self.request("GET", "/api/whoami")

    # Resources. `plural` is as in the routes: "workflows", "agentdeployments", "tenants"…

    async def apply(self, manifests: Path | Iterable[Json], *, dry_run: bool = False) -> Applied:
        """Store all of the manifests, or none. Those that name no namespace get this client's."""
        if isinstance(manifests, Path):
            manifests = [document.value for document in read(manifests.read_bytes(), str(manifests))]
        body = {"apiVersion": "v1", "kind": "List", "items": list(manifests)}
        return Applied.model_validate(
            await self.request("POST", "/api/apply", body, namespace=self.namespace, dryRun=dry_run)
        )

    async def resources(self, plural: str) -> AsyncGenerator[Resource, None]:
        async for each in self._list(self._collection(plural)):
            yield Resource.model_validate(each)

    async def resource(self, plural: str, name: str) -> Resource:
        return Resource.model_validate(await self.request("GET", f"{self._collection(plural)}/{_segment(name)}"))

    async def replace(self, plural: str, manifest: Json, *, revision: int) -> Resource:
        """Store one manifest only if its resource is still at this revision. Otherwise the refusal's status is 412."""
        path = f"{self._collection(plural)}/{_segment(manifest['metadata']['name'])}"
        return Resource.model_validate(await self._send("PUT", path, manifest, {"If-Match": f'"{revision}"'}, {}))

    async def delete(self, plural: str, name: str) -> None:
        await self.request("DELETE", f"{self._collection(plural)}/{_segment(name)}")

    async def revisions(self, plural: str, name: str) -> AsyncGenerator[Revision, None]:
        """Yield each change to a resource, newest first."""
        async for each in self._list(f"{self._collection(plural)}/{_segment(name)}/revisions"):
            yield Revision.model_validate(each)

    async def rollback(self, plural: str, name: str, to: int | None = None, *, dry_run: bool = False) -> Applied:
        """Apply an earlier revision: by default, the one before the latest."""
        path = f"{self._collection(plural)}/{_segment(name)}/rollback"
        return Applied.model_validate(await self.request("POST", path, _given(to=to), dryRun=dry_run))

    # Starting runs. With the same `idempotency_key`, a repeated call gives the same run.

    async def start_workflow(
        self,
        workflow: str | Mapping[str, Json],
        input: Json,
        *,
        require_approval: bool = False,
        conversation_id: str | None = None,
        scopes: Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        """Start a stored workflow by its name, or an inline one from its spec."""
        options = _given(
            requireApproval=require_approval or None, conversationId=conversation_id, scopes=scopes, labels=labels
        )
        body = {"namespace": self.namespace, "input": input, **options}
        if isinstance(workflow, str):
            return await self._run(f"/api/workflows/{_segment(workflow)}/runs", body, idempotency_key)
        return await self._run("/api/workflows/runs", {**body, "spec": workflow}, idempotency_key)

    async def start_agent(
        self,
        agent: str,
        input: Json,
        *,
        plan: bool = False,
        scopes: Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        options = _given(agent=agent, plan=plan or None, scopes=scopes, labels=labels)
        return await self._run("/api/runs", {"namespace": self.namespace, "input": input, **options}, idempotency_key)

    async def start_team(
        self,
        team: str,
        input: Json,
        *,
        plan: bool = False,
        scopes: Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        options = _given(team=team, plan=plan or None, scopes=scopes, labels=labels)
        return await self._run("/api/runs", {"namespace": self.namespace, "input": input, **options}, idempotency_key)

    async def fork(
        self, run_id: str, from_step: str, *, latest: bool = False, idempotency_key: str | None = None
    ) -> Run:
        body = {"fromStep": from_step, "latest": latest}
        return await self._run(f"{_run_path(run_id)}/fork", body, idempotency_key)

    async def retry(self, run_id: str, *, idempotency_key: str | None = None) -> Run:
        """Fork a workflow's run that did not succeed, redoing only the steps, items and branches that did not."""
        return await self._run(f"{_run_path(run_id)}/retry", {}, idempotency_key)

    # Watching runs

    async def run(self, run_id: str, *, wait: float | None = None) -> Run:
        """Fetch a run.

        With `wait`, the server holds its answer for up to that many seconds, until the run is at rest.
        """
        return Run.model_validate(await self.request("GET", _run_path(run_id), wait=wait))

    async def runs(
        self,
        *,
        status: str | None = None,
        workflow: str | None = None,
        agent: str | None = None,
        team: str | None = None,
        user: str | None = None,
        conversation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        created_after: datetime | None = None,
        created_before: datetime | None = None,
        finished: bool | None = None,
        root: bool = False,
    ) -> AsyncGenerator[Run, None]:
        """Yield the runs that match all of the filters, newest first. `labels` and `team` match root runs."""
        filters = {
            "status": status,
            "workflow": workflow,
            "agent": agent,
            "team": team,
            "user": user,
            "conversationId": conversation_id,
            "label": [f"{key}={value}" for key, value in (labels or {}).items()],
            "createdAfter": created_after and created_after.astimezone(UTC).isoformat(),
            "createdBefore": created_before and created_before.astimezone(UTC).isoformat(),
            "finished": finished,
        }
        async for each in self._list("/api/runs", namespace=self.namespace, root=root or None, **filters):
            yield Run.model_validate(each)

    async def wait(self, run_id: str, timeout: float = math.inf) -> Run:
        """Return the run once it is final or needs a person. Raise `TimeoutError` after `timeout` seconds."""
        deadline, retrier = time.monotonic() + timeout, _Retrier(self._patience, self._transport)
        while True:
            async with retrier.tolerated():
                run = await self.run(run_id, wait=round(max(0, min(deadline - time.monotonic(), MAX_POLL_SECONDS)), 3))
                if run.is_at_rest:
                    return run
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Run {run_id} is still going after {timeout:g} s.")

    async def tree(self, run_id: str, *, most: int | None = None) -> list[Run]:
        """Return the run and its descendants, oldest first."""
        return [Run.model_validate(each) async for each in self._list(f"{_run_path(run_id)}/tree", most)]

    async def turns(self, run_id: str) -> AsyncGenerator[ModelTurn | ToolTurn, None]:
        """Return each reply of an agent's model and each of its tool calls so far, in order."""
        async for each in self._list(f"{_run_path(run_id)}/turns"):
            yield Turn.model_validate(each).root

    async def events(self, run_id: str) -> AsyncGenerator[Event, None]:
        """Return the events so far, those of descendants included."""
        async for each in self._list(f"{_run_path(run_id)}/events"):
            yield Event.model_validate(each)

    async def stream(self, run_id: str, after: int | None = None) -> AsyncGenerator[Event, None]:
        """Yield every event past `after`, live, until the run is final. A broken stream resumes where it stopped."""
        retrier, was_final = _Retrier(self._patience, self._transport), False
        while True:
            async with retrier.tolerated():
                async with aclosing(self._server_sent(f"{_run_path(run_id)}/events", after, retrier)) as events:
                    async for event in events:
                        after = event.seq or after
                        yield event
                # A stream also ends when its server stops. Only one opened on a final run is known to be whole.
                if was_final:
                    return
                was_final = (await self.run(run_id, wait=1)).is_final

    async def recording_pages(self, workflow: str, last: int) -> AsyncGenerator[list[Recording], None]:
        """Yield what a replay needs of a workflow's last finished runs, newest first, about 4 MiB at a time."""
        async for page in self._pages(
            f"/api/workflows/{_segment(workflow)}/recordings", last, namespace=self.namespace
        ):
            yield [Recording.model_validate(each) for each in page]

    # Controlling runs

    async def cancel(self, run_id: str) -> Run:
        return await self._run(f"{_run_path(run_id)}/cancel", {})

    async def erase(self, run_id: str) -> None:
        """Erase a finished root run for good, with all that it stored, its handoffs, its messages and its forks."""
        await self.request("DELETE", _run_path(run_id))

    async def approvals(self) -> AsyncGenerator[Run, None]:
        """Return the runs, in any namespace and at any depth, that wait for this user's decision."""
        async for each in self._list("/api/approvals"):
            yield Run.model_validate(each)

    async def resume(
        self,
        run_id: str,
        decision: Literal["approve", "deny"],
        *,
        action_id: str | None = None,
        reason: str | None = None,
        output: Json = None,
    ) -> Run:
        """Approve or deny what a run asks. `output` is the answer to a question of the kind `input`.

        With `action_id`, a `requires_action.id`, it is refused if the run has since asked something else.
        """
        body = _given(decision=decision, actionId=action_id, reason=reason, output=output)
        return await self._run(f"{_run_path(run_id)}/resume", body)

    async def signal(self, run_id: str, name: str, payload: Json = None, *, idempotency_key: str | None = None) -> Run:
        """Send a signal. Its payload becomes the output of a step that waits for it, now or later, at any depth."""
        path = f"{_run_path(run_id)}/signals/{_segment(name)}"
        return await self._run(path, {"payload": payload}, idempotency_key)

    async def complete(self, run_id: str, reply: AgentReply) -> None:
        """Send an agent's late answer. The client's token is the run token of the call that it answers."""
        await self.request("POST", f"{_run_path(run_id)}/complete", reply.as_json())

    # Conversations

    async def start_conversation(
        self, *, team: str | None = None, agent: str | None = None, labels: Mapping[str, str] | None = None
    ) -> Conversation:
        body = _given(namespace=self.namespace, team=team, agent=agent, labels=labels)
        return Conversation.model_validate(await self.request("POST", "/api/conversations", body))

    async def conversations(self, *, user: str | None = None) -> AsyncGenerator[Conversation, None]:
        """Yield the conversations that the token may see, or those of one user, newest first."""
        async for each in self._list("/api/conversations", namespace=self.namespace, user=user):
            yield Conversation.model_validate(each)

    async def conversation(self, conversation_id: str) -> Conversation:
        return Conversation.model_validate(await self.request("GET", _conversation_path(conversation_id)))

    async def erase_conversation(self, conversation_id: str) -> None:
        """Erase a conversation for good, with its transcript and its runs."""
        await self.request("DELETE", _conversation_path(conversation_id))

    async def messages(self, conversation_id: str) -> AsyncGenerator[Message, None]:
        async for each in self._list(f"{_conversation_path(conversation_id)}/messages"):
            yield Message.model_validate(each)

    async def send(
        self,
        conversation_id: str,
        input: Json,
        *,
        if_busy: Literal["enqueue", "reject", "interrupt"] = "enqueue",
        scopes: Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        body = {"input": input, "ifBusy": if_busy, **_given(scopes=scopes, labels=labels)}
        return await self._run(f"{_conversation_path(conversation_id)}/messages", body, idempotency_key)

    async def answer(self, run_id: str, timeout: float = math.inf) -> Run:
        """Wait like `wait`, but follow any handoffs, and return the run that answers the user."""
        deadline = time.monotonic() + timeout
        run = await self.wait(run_id, timeout)
        while run.handoff_to_run_id:
            run = await self.wait(run.handoff_to_run_id, max(0, deadline - time.monotonic()))
        return run

    async def stream_answer(self, run_id: str) -> AsyncGenerator[Delta | Run, None]:
        """Yield the answer's text as it is written, through any handoffs, and last the run that has it.

        If a run at any depth needs a person, that one is last, and its `root_run_id` is where to go on afterwards.
        A delta at offset 0 begins the text afresh, and any other continues it. If the output is a string, that text
        ends up equal to it, even if the agent streamed none of it or some was lost.
        """
        while True:
            text, turn = "", None
            async with aclosing(self._until_at_rest(str(run_id).lower())) as parts:
                async for part in parts:
                    if isinstance(part, Run):
                        run = part
                        break
                    delta = Delta(run_id=str(run_id), **{key: part.data[key] for key in ("agent", "offset", "text")})
                    if delta.offset == 0 or (delta.offset, part.data["turn"]) == (len(text), turn):
                        text, turn = text[: delta.offset] + delta.text, part.data["turn"]
                        yield delta
            if run.handoff_to_run_id is None:
                break
            run_id = run.handoff_to_run_id
        if isinstance(run.output, str) and run.output != text:
            offset = len(text) if run.output.startswith(text) else 0
            yield Delta(run_id=run.id, agent=run.agent, offset=offset, text=run.output[offset:])
        yield run

    async def conversation_events(self, conversation_id: str) -> AsyncGenerator[Event, None]:
        async for each in self._list(f"{_conversation_path(conversation_id)}/events"):
            yield Event.model_validate(each)

    async def conversation_stream(self, conversation_id: str, after: int | None = None) -> AsyncGenerator[Event, None]:
        """Yield a conversation's events like `stream`, for as long as the caller reads."""
        retrier = _Retrier(self._patience, self._transport)
        while True:
            async with retrier.tolerated():
                async with aclosing(
                    self._server_sent(f"{_conversation_path(conversation_id)}/events", after, retrier)
                ) as events:
                    async for event in events:
                        after = event.seq or after
                        yield event
                await self._transport.sleep(RETRY_SECONDS)

    # Dead letters

    async def dead_letters(self, registry: str) -> AsyncGenerator[DeadLetter, None]:
        async for each in self._list(self._dead_letters(registry)):
            yield DeadLetter.model_validate(each)

    async def redrive(self, registry: str, letter_id: str) -> Run:
        """Deliver a dead letter again, and return the run that does so."""
        return await self._run(f"{self._dead_letters(registry)}/{_segment(letter_id)}/redrive", {})

    async def discard(self, registry: str, letter_id: str) -> None:
        await self.request("DELETE", f"{self._dead_letters(registry)}/{_segment(letter_id)}")

    async def request(
        self, method: str, path: str, body: Json = None, key: str | None = None, /, **query: Json
    ) -> Json:
        """Call any route of the API, and return its JSON.

        `body` may hold pydantic models; `key` is an idempotency key.
        """
        return await self._send(method, path, body, {"Idempotency-Key": key and _checked_key(key)}, query)

    async def patiently(self, read: Callable[[], Awaitable[T]]) -> T:
        """Return what `read` gives, calling it again through an outage of up to `patience` seconds."""
        retrier = _Retrier(self._patience, self._transport)
        while True:
            async with retrier.tolerated():
                return await read()

    async def _send(self, method: str, path: str, body: Json, headers: dict[str, Json], query: dict[str, Json]) -> Json:
        content = None if body is None else jsontext.dumps(plain(body))
        headers = _given(**{"Content-Type": content and "application/json", **headers}) | await self._credentials()
        with self._reaching():
            response = await self._transport.request(
                method, self.url + path, content=content, headers=headers, params=_checked_query(query) or None
            )
        return read_answer(response)

    async def _run(self, path: str, body: Json, idempotency_key: str | None = None) -> Run:
        return Run.model_validate(await self.request("POST", path, body, idempotency_key))

    async def _until_at_rest(self, run_id: str) -> AsyncGenerator[Event | Run, None]:
        """Yield a run's own deltas. Last comes the run once it is final, or whichever in its tree needs a person."""
        async with aclosing(self.stream(run_id)) as events:
            async for event in events:
                stops_at = AT_REST if event.run_id == run_id else [Status.REQUIRES_ACTION]
                if event.type == "delta" and event.run_id == run_id:
                    yield event
                elif event.type == "status" and event.run_id and event.data["status"] in stops_at:
                    # The stream starts with the past, so a question in it may have been answered since.
                    run = await self._find(event.run_id)
                    if run and run.status in stops_at:
                        yield run
                        return
        yield await self.wait(run_id)

    async def _find(self, run_id: str) -> Run | None:
        """Fetch a run through any outage. To a guest, a sub-run is gone once its question has been answered."""
        try:
            return await self.patiently(lambda: self.run(run_id))
        except Refusal as refusal:
            if refusal.code != "not_found":
                raise
        return None

    async def _list(self, path: str, count: int | None = None, /, **query: Json) -> AsyncGenerator[Json, None]:
        """Yield a list's items, page after page, and at most `count` of them."""
        async for items in self._pages(path, count, **query):
            for item in items:
                yield item

    async def _pages(self, path: str, count: int | None, /, **query: Json) -> AsyncGenerator[list[Json], None]:
        page = await self.request("GET", path, limit=200, **query)
        while True:
            yield (items := page["results"][:count])
            count = count and count - len(items)
            if count == 0 or not page["next"]:
                return
            # Only the query is taken: behind a proxy the server may not know its own address.
            page = await self.request("GET", f"{path}?{httpx.URL(page['next']).query.decode()}")

    async def _server_sent(self, path: str, after: int | None, retrier: "_Retrier") -> AsyncGenerator[Event, None]:
        headers = {"Accept": "text/event-stream", **({"Last-Event-ID": str(after)} if after else {})}
        headers |= await self._credentials()
        with self._reaching():
            async with self._transport.stream(self.url + path, headers) as (response, chunks):
                if not response.is_success:
                    read_answer(response)
                retrier.end()
                # Split as bytes: `iter_lines` would also break at U+2028 and its kin, which JSON leaves as they are.
                unfinished = b""
                async for chunk in chunks:
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    for line in lines:
                        if line.startswith(b"data:"):
                            yield Event.model_validate(json.loads(line[5:]))

    async def _credentials(self) -> dict[str, str]:
        given = self._token() if callable(self._token) else self._token
        token = _checked_token(await given if inspect.isawaitable(given) else given)
        return {"Authorization": f"Bearer {token}"} if token else {}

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


class _InlineClient(AsyncClient):
    """The client inside a `Client`, whose coroutines block where they would suspend."""

    _transport_class = BlockingTransport


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._inline, *args, **kwargs))

    return call


def _blocking_iterator(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate["Client", P], Generator[T, None, None]]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        return iterate(method(self._inline, *args, **kwargs))

    return call


class Client:
    """A client with the arguments and methods of `AsyncClient`, whose calls block. It can be shared by threads."""

    def __init__(
        self, url: str | None = None, token: Token | None = None, namespace: str | None = None, patience: float = 60
    ) -> None:
        self._inline = _InlineClient(url, token, namespace, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        return self._inline.url

    @property
    def namespace(self) -> str:
        return self._inline.namespace

    @namespace.setter
    def namespace(self, namespace: str) -> None:
        self._inline.namespace = namespace

    def within(self, namespace: str) -> Self:
        """Return a client for another namespace, on the same connections."""
        other = copy.copy(self)
        other._inline = self._inline.within(namespace)
        return other

    def with_token(self, token: Token) -> Self:
        """Return a client for another user, on the same connections."""
        other = copy.copy(self)
        other._inline = self._inline.with_token(token)
        return other

    def patiently(self, read: Callable[[], T]) -> T:
        """Return what `read` gives, calling it again through an outage of up to `patience` seconds."""

        async def attempt() -> T:
            return read()

        return finish(self._inline.patiently(attempt))

    close = _blocking(AsyncClient.close)
    whoami = _blocking(AsyncClient.whoami)
    apply = _blocking(AsyncClient.apply)
    resources = _blocking_iterator(AsyncClient.resources)
    resource = _blocking(AsyncClient.resource)
    replace = _blocking(AsyncClient.replace)
    delete = _blocking(AsyncClient.delete)
    revisions = _blocking_iterator(AsyncClient.revisions)
    rollback = _blocking(AsyncClient.rollback)
    start_workflow = _blocking(AsyncClient.start_workflow)
    start_agent = _blocking(AsyncClient.start_agent)
    start_team = _blocking(AsyncClient.start_team)
    fork = _blocking(AsyncClient.fork)
    retry = _blocking(AsyncClient.retry)
    run = _blocking(AsyncClient.run)
    runs = _blocking_iterator(AsyncClient.runs)
    wait = _blocking(AsyncClient.wait)
    tree = _blocking(AsyncClient.tree)
    turns = _blocking_iterator(AsyncClient.turns)
    events = _blocking_iterator(AsyncClient.events)
    stream = _blocking_iterator(AsyncClient.stream)
    recording_pages = _blocking_iterator(AsyncClient.recording_pages)
    cancel = _blocking(AsyncClient.cancel)
    erase = _blocking(AsyncClient.erase)
    approvals = _blocking_iterator(AsyncClient.approvals)
    resume = _blocking(AsyncClient.resume)
    signal = _blocking(AsyncClient.signal)
    complete = _blocking(AsyncClient.complete)
    start_conversation = _blocking(AsyncClient.start_conversation)
    conversations = _blocking_iterator(AsyncClient.conversations)
    conversation = _blocking(AsyncClient.conversation)
    erase_conversation = _blocking(AsyncClient.erase_conversation)
    messages = _blocking_iterator(AsyncClient.messages)
    send = _blocking(AsyncClient.send)
    answer = _blocking(AsyncClient.answer)
    stream_answer = _blocking_iterator(AsyncClient.stream_answer)
    conversation_events = _blocking_iterator(AsyncClient.conversation_events)
    conversation_stream = _blocking_iterator(AsyncClient.conversation_stream)
    dead_letters = _blocking_iterator(AsyncClient.dead_letters)
    redrive = _blocking(AsyncClient.redrive)
    discard = _blocking(AsyncClient.discard)
    request = _blocking(AsyncClient.request)


class _Retrier:
    """A retry policy that lets a loop try again, with back-off, while the server is away, but not for ever."""

    def __init__(self, patience: float, transport: Transport) -> None:
        self._patience, self._transport = patience, transport
        self._deadline, self._failures = math.inf, 0

    @asynccontextmanager
    async def tolerated(self) -> AsyncIterator[None]:
        try:
            yield
        except Refusal as refusal:
            self._deadline = min(self._deadline, time.monotonic() + self._patience)
            if refusal.status not in (429, 502, 503, 504) or time.monotonic() >= self._deadline:
                raise
            self._failures += 1
            pause = outages.backoff(self._failures, RETRY_SECONDS, MAX_RETRY_SECONDS, random.random())
            await self._transport.sleep(min(refusal.retry_after or pause, self._patience))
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


def _checked_token(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise Refusal(401, "unauthenticated", "The token holds characters that no token has. Copy it again.")
    return token


def _checked_key(key: str) -> str:
    if not (key.isascii() and key.replace("\t", " ").isprintable() and key == key.strip()):
        raise Refusal(
            400, "invalid", f"The idempotency key {key!r} must be printable ASCII, with no space at its ends."
        )
    return key


def _checked_query(query: dict[str, Json]) -> httpx.QueryParams:
    parameters = httpx.QueryParams(_given(**query))
    for name, value in parameters.multi_items():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise Refusal(400, "invalid", f"The {name} {value!r} is not Unicode text. Write it in UTF-8.") from None
    return parameters


def _given(**fields: Json) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value is not None}


def _segment(name: str) -> str:
    """Quote a name as one segment of a path, whatever is in it. Dots are escaped because `..` would climb."""
    return quote(str(name), safe="", errors="replace").replace(".", "%2E")


def _run_path(run_id: str) -> str:
    return f"/api/runs/{_segment(run_id)}"


def _conversation_path(conversation_id: str) -> str:
    return f"/api/conversations/{_segment(conversation_id)}"
