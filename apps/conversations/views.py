"""The routes under /api/conversations."""

from uuid import UUID

from rest_framework.request import Request
from rest_framework.response import Response

from apps.conversations import services
from apps.conversations.models import Conversation, Message
from apps.core.api import ApiView
from apps.core.openapi import documented
from apps.core.pagination import paginate
from apps.runs import live
from apps.runs.filters import of_user
from apps.runs.models import Event
from apps.runs.views import AgentOrTeam, Input, StartingView
from ctxmesh import guests, wire
from ctxmesh.engine.conversations.executor import IfBusy
from ctxmesh.engine.conversations.state import as_history
from ctxmesh.engine.runs import timestamp
from ctxmesh.jsontext import Json
from ctxmesh.shapes import Name
from ctxmesh.specs.text import RunLabels


class StartConversation(AgentOrTeam):
    namespace: Name = "default"
    labels: RunLabels = {}
    """Each of its turns gets them."""


class SendMessage(Input):
    input: Json
    if_busy: IfBusy = "enqueue"
    """While an earlier message is being answered: wait in order, answer 409, or cancel the earlier ones."""


class ConversationView(StartingView):
    def described(self, conversation: Conversation) -> Json:
        shown = _conversation_json(conversation)
        return guests.conversation(shown) if self.caller.is_guest(conversation.namespace) else shown


class Conversations(ConversationView):
    open_to_guests = ("GET", "POST")

    @documented("listConversations", page_of=wire.Conversation, query={"namespace": str, "user": str})
    def get(self, request: Request) -> Response:
        """Conversations, newest first."""
        found = services.conversations(self.caller)
        if namespace := request.query_params.get("namespace"):
            found = found.filter(namespace=namespace)
        if (user := request.query_params.get("user")) is not None:
            found = of_user(found, user)
        return paginate(request, found, ["-created_at", "-id"], self.described)

    @documented("startConversation", body=StartConversation, returns=wire.Conversation, status=201)
    def post(self, request: Request) -> Response:
        """Open a conversation with a team or an agent."""
        body = StartConversation.parse(request.data)
        self.claim_for_start(body.namespace)
        conversation = services.create(self.caller, body.namespace, body.agent, body.team, body.labels)
        return Response(self.described(conversation), 201)


class OneConversation(ConversationView):
    open_to_guests = ("GET",)

    @documented("getConversation", returns=wire.Conversation)
    def get(self, request: Request, id: UUID) -> Json:
        """One conversation, with its active agent."""
        return self.described(services.get(self.caller, id))

    @documented("eraseConversation", status=204)
    def delete(self, request: Request, id: UUID) -> Response:
        """Erase a conversation with its transcript and all of its runs, which must have finished."""
        services.erase(self.caller, id)
        return Response(status=204)


class Messages(StartingView):
    open_to_guests = ("GET", "POST")

    @documented("listMessages", page_of=wire.Message)
    def get(self, request: Request, id: UUID) -> Response:
        """The transcript, oldest first."""
        conversation = services.get(self.caller, id)
        render = _message_for_a_guest if self.caller.is_guest(conversation.namespace) else _message_json
        return paginate(request, conversation.messages.all(), ["position"], render)

    @documented("sendMessage", body=SendMessage, returns=wire.Run, status=202)
    def post(self, request: Request, id: UUID) -> Response:
        """Start a run of the active agent. An `Idempotency-Key` header makes the request safe to repeat."""
        body, trace = SendMessage.parse(request.data), request.headers.get("traceparent", "")
        self.claim_for_start(services.get(self.caller, id).namespace)
        return self.accept(
            request, lambda: services.send(self.caller, id, body.input, body.if_busy, body.scopes, trace, body.labels)
        )


class Events(ApiView):
    open_to_guests = ("GET",)

    @documented("listConversationEvents", page_of=wire.Event)
    def get(self, request: Request, id: UUID) -> Json:
        """The events of all of its runs. With `Accept: text/event-stream`, live, for as long as the client reads."""
        conversation = services.get(self.caller, id)
        feed = live.Feed(id, conversation.namespace, conversation.user_id, Event.objects.filter(stream_id=id))
        return feed.respond(request)


def _conversation_json(conversation: Conversation) -> Json:
    return {
        "id": str(conversation.id),
        "namespace": conversation.namespace,
        "team": conversation.team,
        "activeAgent": conversation.active_agent,
        "owner": conversation.username,
        "labels": conversation.labels,
        "currentRunId": conversation.current_run_id and str(conversation.current_run_id),
        "createdAt": timestamp(conversation.created_at),
    }


def _message_json(message: Message) -> Json:
    return {**as_history(message), "runId": str(message.run_id), "createdAt": timestamp(message.created_at)}


def _message_for_a_guest(message: Message) -> Json:
    return guests.message(_message_json(message))
