"""The routes under /api/runs, and what all the requests that start a run have in common."""

from collections.abc import Callable
from datetime import datetime
from typing import Literal, Self
from uuid import UUID

from pydantic import Field, model_validator
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core.api import ApiView
from apps.core.openapi import documented
from apps.core.pagination import paginate
from apps.runs import idempotency, live, services, visibility
from apps.runs.filters import NEWEST_FIRST, Query, RunFilters
from apps.runs.models import Run
from ctxmesh import guests, wire
from ctxmesh.engine.control import StartRequest
from ctxmesh.errors import not_found
from ctxmesh.failures import AT_REST
from ctxmesh.jsontext import Json
from ctxmesh.shapes import Name, Shape
from ctxmesh.specs.text import RunLabels, Scope

MAX_WAIT_SECONDS = 60


class Input(Shape):
    input: Json = Field(default_factory=dict)
    """Any JSON."""
    scopes: list[Scope] | None = Field(None, max_length=100)
    """The scopes that the run may exercise. By default, all that the token has."""
    labels: RunLabels = {}
    """What to find the run by, such as an order's number."""


class Start(Input):
    namespace: Name = "default"


class RunView(ApiView):
    """A view that answers with runs."""

    def shown(self, run: Run) -> Json:
        return visibility.shown(self.caller, run)


class StartingView(RunView):
    """A view that starts runs."""

    def claim_for_start(self, namespace: str) -> None:
        """Claim the namespace, and refuse a guest whose request has a field that is not for guests."""
        self.claim(namespace)
        if self.caller.is_guest(namespace):
            guests.check_request(self.request.data)

    def start_request(self, body: Start, conversation_id: str | None = None) -> StartRequest:
        self.claim_for_start(body.namespace)
        traceparent = self.request.META.get("HTTP_TRACEPARENT", "")
        return StartRequest(self.caller, body.namespace, body.scopes, traceparent, conversation_id, body.labels)

    def accept(self, request: Request, start: Callable[[], Run]) -> Response:
        """Start the run, once for each `Idempotency-Key`, and answer 202."""
        key = request.META.get("HTTP_IDEMPOTENCY_KEY")
        run = idempotency.once(self.caller.user_id, key, [request.path.rstrip("/"), request.data], start)
        if not visibility.can_see(self.caller, run.namespace, run.user_id):
            raise not_found("The run")
        return Response(self.shown(run), 202, headers={"Location": f"/api/runs/{run.id}"})


class AgentOrTeam(Shape):
    agent: Name | None = None
    team: Name | None = None

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if (self.agent is None) == (self.team is None):
            raise ValueError("should name exactly one of agent and team")
        return self


class StartAgent(Start, AgentOrTeam):
    plan: bool = False
    """The agent writes a workflow, which runs once a person has approved it."""


class Decision(Shape):
    decision: Literal["approve", "deny"]
    action_id: str | None = None
    """The `requiresAction.id` that was decided on. If the run has since asked something else, the answer is 409."""
    reason: str = Field("", max_length=2000)
    """Why. It is recorded, and a denial passes it on to the workflow or the agent that asked."""
    output: Json = None
    """The answer, when approving a question of the kind `input`. It must fit `requiresAction.schema`."""


class Filters(RunFilters):
    root: bool = False


class WaitQuery(Query):
    wait: float = Field(0, ge=0, allow_inf_nan=False)


class Runs(StartingView):
    open_to_guests = ("GET", "POST")

    @documented(
        "listRuns",
        page_of=wire.Run,
        query={
            **dict.fromkeys(("namespace", "status", "workflow", "agent", "team", "user", "conversationId"), str),
            "label": list,
            "createdAfter": datetime,
            "createdBefore": datetime,
            "finished": bool,
            "root": bool,
        },
    )
    def get(self, request: Request) -> Response:
        """Runs, newest first. `label` is `key=value`, and can be repeated. It and `team` match root runs."""
        query = request.query_params
        filters = Filters.parse({**query.dict(), "label": query.getlist("label")}, "The query")
        if filters.namespace:
            self.claim(filters.namespace)
        runs = filters.narrow(visibility.runs(self.caller), roots_only=filters.root)
        return paginate(request, runs, NEWEST_FIRST, self.shown, Run.BYTES)

    @documented("startRun", body=StartAgent, returns=wire.Run, status=202)
    def post(self, request: Request) -> Response:
        """Start an agent or a team. An `Idempotency-Key` header makes the request safe to repeat."""
        body = StartAgent.parse(request.data)
        terms = self.start_request(body)
        return self.accept(request, lambda: services.start_agent(terms, body.input, body.agent, body.team, body.plan))


class OneRun(RunView):
    open_to_guests = ("GET",)

    @documented("getRun", returns=wire.Run, query={"wait": float})
    def get(self, request: Request, id: UUID) -> Json:
        """One run. With `wait`, the answer is held until it is final or needs a person, for up to 60 seconds."""
        wait = min(WaitQuery.parse(request.query_params.dict(), "The query").wait, MAX_WAIT_SECONDS)
        run = visibility.run(self.caller, id, also=visibility.asks_its_owner)
        return live.answer_at_rest(self.caller, run, wait) if wait and run.status not in AT_REST else self.shown(run)

    @documented("eraseRun", status=204)
    def delete(self, request: Request, id: UUID) -> Response:
        """Erase a finished root run with all that it stored, its handoffs, its messages and its forks."""
        services.erase(self.caller, id)
        return Response(status=204)


class RunTree(RunView):
    open_to_guests = ("GET",)

    @documented("getRunTree", page_of=wire.Run)
    def get(self, request: Request, id: UUID) -> Response:
        """The run and its descendants, oldest first."""
        top = visibility.run(self.caller, id)
        tree = visibility.subtree(top)
        seen = tree.filter(id=top.id) if self.caller.is_guest(top.namespace) else tree
        return paginate(request, seen, ["ordinal"], self.shown, Run.BYTES)


class RunEvents(ApiView):
    open_to_guests = ("GET",)

    @documented("listRunEvents", page_of=wire.Event)
    def get(self, request: Request, id: UUID) -> Json:
        """The events of the run and its descendants. With `Accept: text/event-stream`, live, until the run is final."""
        run = visibility.run(self.caller, id)
        return live.Feed(run.stream_id, run.namespace, run.user_id, visibility.events(run), run.id).respond(request)


class Cancel(RunView):
    open_to_guests = ("POST",)

    @documented("cancelRun", returns=wire.Run)
    def post(self, request: Request, id: UUID) -> Json:
        """Cancel the run and all below it. A final run stays as it is."""
        return self.shown(services.cancel(self.caller, id))


class Resume(RunView):
    open_to_guests = ("POST",)

    @documented("resumeRun", body=Decision, returns=wire.Run)
    def post(self, request: Request, id: UUID) -> Json:
        """Approve, answer or deny what the run has paused for."""
        body = Decision.parse(request.data)
        approve = body.decision == "approve"
        return self.shown(services.decide(self.caller, id, approve, body.action_id, body.reason, body.output))


class Approvals(RunView):
    open_to_guests = ("GET",)

    @documented("listApprovals", page_of=wire.Run, tag="runs")
    def get(self, request: Request) -> Response:
        """Every run, at any depth, that waits for a decision which this user may make. Oldest first."""
        return paginate(request, visibility.approvals(self.caller), ["created_at", "id"], self.shown, Run.BYTES)
