"""The routes at which an agent answers a call that it replied 202 to, and at which users read its turns."""

from collections.abc import Iterator
from uuid import UUID

from rest_framework.request import Request
from rest_framework.response import Response

from apps.agents import run_tokens, services, turns
from apps.core import fairness
from apps.core.api import ApiView, PublicView
from apps.core.authentication import bearer
from apps.core.openapi import documented
from apps.core.pagination import paginate_stream
from apps.runs import visibility
from ctxmesh import wire
from ctxmesh.failures import Status
from ctxmesh.jsontext import Json
from ctxmesh.shapes import Shape


class Completed(Shape):
    id: str
    status: Status


class AgentView(PublicView):
    """A view that takes a run token in place of an API token."""

    def run_token(self) -> str:
        """Return the request's run token, and count the request against the namespace of its agent."""
        token = bearer(self.request)
        fairness.claim_namespace(run_tokens.verify(token)["aud"].partition("/")[0])
        return token


class Complete(AgentView):
    @documented("completeRun", body=wire.AgentReply, returns=Completed)
    def post(self, request: Request, id: UUID) -> Json:
        """An agent's late answer. Send the run token of the call that it answers, as the bearer token."""
        run = services.complete(id, self.run_token(), request.data)
        return {"id": str(run.id), "status": run.status}


class Turns(ApiView):
    @documented("listRunTurns", page_of=wire.Turn)
    def get(self, request: Request, id: UUID) -> Response:
        """Each reply of the agent's model and each of its tool calls, in order. A workflow's run has none."""
        run = visibility.run(self.caller, id)

        def read(*position: int) -> Iterator[tuple[Json, Json]]:
            return (([each.seq, each.place], each.data) for each in turns.read(run.id, *position))

        return paginate_stream(request, f"turns of {run.id}", read)
