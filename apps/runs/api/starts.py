"""What the requests that start a run have in common."""

from collections.abc import Callable

from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core.api import ApiView
from apps.runs import idempotency, visibility
from apps.runs.api.rendering import run_json
from apps.runs.models import Run
from apps.runs.starting import Order
from ctxmesh.errors import not_found
from ctxmesh.jsontext import Json
from ctxmesh.shapes import Name, Shape
from ctxmesh.specs.text import Scope


class Input(Shape):
    input: Json = Field(default_factory=dict)
    """Any JSON."""
    scopes: list[Scope] | None = Field(None, max_length=100)
    """The scopes that the run may exercise. By default, all that the token has."""


class Start(Input):
    namespace: Name = "default"


class StartingView(ApiView):
    def order(self, namespace: str, scopes: list[str] | None = None, conversation_id: str | None = None) -> Order:
        return Order(self.caller, namespace, scopes, self.request.META.get("HTTP_TRACEPARENT", ""), conversation_id)

    def accept(self, request: Request, start: Callable[[], Run]) -> Response:
        key = request.META.get("HTTP_IDEMPOTENCY_KEY")
        run = idempotency.once(self.caller.user_id, key, [request.path.rstrip("/"), request.data], start)
        if not visibility.can_see(self.caller, run.namespace, run.user_id):
            raise not_found("The run")
        return Response(run_json(run), 202, headers={"Location": f"/api/runs/{run.id}"})
