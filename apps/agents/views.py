"""The route at which an agent posts its answer to a call that it replied 202 to."""

from uuid import UUID

from rest_framework.request import Request

from apps.agents import run_tokens, services
from apps.core import fairness
from apps.core.api import PublicView
from apps.core.authentication import bearer
from apps.core.openapi import documented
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
