"""The route that launchers call, and those of the dead letters."""

from typing import Annotated, Literal
from uuid import UUID

from django.http import StreamingHttpResponse
from pydantic import ConfigDict, Field
from rest_framework.request import Request
from rest_framework.response import Response

from apps.agents.views import AgentView
from apps.core import draining
from apps.core.api import ApiView
from apps.core.openapi import documented
from apps.core.pagination import paginate
from apps.mesh import deadletters, deliveries, hops, relay, senders
from apps.mesh.models import DeadLetter
from apps.mesh.senders import HopRequest
from apps.runs.views import StartingView
from ctxmesh import envelope, wire
from ctxmesh.engine.runs import timestamp
from ctxmesh.jsontext import Json
from ctxmesh.shapes import Shape


class HopQuery(Shape):
    model_config = ConfigDict(extra="ignore")

    target: str
    mode: Literal["sync", "async"] = "sync"
    launcher: str | None = None
    nonce: str | None = Field(None, max_length=64)
    """The same each time that a launcher asks for one synchronous hop."""
    occurrence: Annotated[int, Field(ge=1, lt=2**31, strict=False)] = 1
    """Tells apart hops that an agent means to be separate, although they have the same target and payload."""
    oversized: Literal["yes"] | None = None
    """The payload was too large for the launcher to pass on."""


class Hops(AgentView):
    """Takes a run token. Agents call their launchers, so this route is no part of the API's document."""

    schema = None

    def post(self, request: Request) -> Json:
        query = HopQuery.parse(request.query_params.dict(), "The query")
        asked = HopRequest(self.run_token(), query.target, query.mode, query.launcher, query.occurrence)
        if query.oversized:
            senders.refuse_oversized(asked)
        if asked.mode == "async":
            message_id = deliveries.send(asked, request.body, request.META.get("HTTP_IDEMPOTENCY_KEY"))
            return Response({"messageId": message_id}, 202)
        hop = hops.allow(asked, request.body, envelope.picked(request.headers, envelope.TRACE_HEADERS), query.nonce)
        draining.wait_for(request._request, hop.until)
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingHttpResponse(relay.stream(hop), "application/json", headers=headers)


class DeadLetters(ApiView):
    @documented("listDeadLetters", page_of=wire.DeadLetter, tag="dead letters")
    def get(self, request: Request, namespace: str, name: str) -> Response:
        """The registry's asynchronous messages that could not be delivered, oldest first."""
        letters = deadletters.of_registry(self.caller, namespace, name)
        return paginate(request, letters, ["created_at", "id"], letter_json)


class LetterView(ApiView):
    def letter(self, namespace: str, name: str, id: UUID) -> DeadLetter:
        return deadletters.find(deadletters.of_registry(self.caller, namespace, name), id)


class OneDeadLetter(LetterView):
    @documented("getDeadLetter", returns=wire.DeadLetter, tag="dead letters")
    def get(self, request: Request, namespace: str, name: str, id: UUID) -> Json:
        """One dead letter."""
        return letter_json(self.letter(namespace, name, id))

    @documented("discardDeadLetter", status=204, tag="dead letters")
    def delete(self, request: Request, namespace: str, name: str, id: UUID) -> Response:
        """Give up on the message."""
        deadletters.discard(self.caller, self.letter(namespace, name, id))
        return Response(status=204)


class Redrive(LetterView, StartingView):
    @documented("redriveDeadLetter", returns=wire.Run, status=202, tag="dead letters")
    def post(self, request: Request, namespace: str, name: str, id: UUID) -> Response:
        """Deliver the message again, if today's rules allow it. The answer is the run that delivers it."""
        return self.accept(request, lambda: deadletters.redrive(self.caller, self.letter(namespace, name, id)))


def letter_json(letter: DeadLetter) -> Json:
    return {
        "id": str(letter.id),
        "messageId": str(letter.id),
        "namespace": letter.namespace,
        "registry": letter.registry,
        "sender": letter.sender,
        "receiver": letter.receiver,
        "envelope": letter.envelope,
        "payload": letter.payload,
        "deliveries": letter.deliveries,
        "error": letter.error,
        "runId": str(letter.run_id),
        "createdAt": timestamp(letter.created_at),
    }
