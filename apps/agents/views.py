"""The route at which an agent posts its answer to a call that it replied 202 to."""

from uuid import UUID

from rest_framework.request import Request

from apps.agents import services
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


class Complete(PublicView):
    @documented("completeRun", body=wire.AgentReply, returns=Completed)
    def post(self, request: Request, id: UUID) -> Json:
        """An agent's late answer. Send the run token of the call that it answers, as the bearer token."""
        run = services.complete(id, bearer(request), request.data)
        return {"id": str(run.id), "status": run.status}
