"""The routes that start, fork, retry and signal workflows."""

from uuid import UUID

from pydantic import Field, RootModel
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core.api import ApiView
from apps.core.openapi import documented
from apps.core.pagination import KeysetPagination
from apps.runs.views import Start, StartingView
from apps.workflows import recordings, services
from ctxmesh import jsontext, limits, patterns, wire
from ctxmesh.engine.workflows import planning
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json
from ctxmesh.shapes import Shape
from ctxmesh.specs.workflow import WorkflowSpec


class StartWorkflow(Start):
    conversation_id: str | None = Field(None, pattern=patterns.VISIBLE_ASCII, max_length=200)
    """Passed to each agent. The id of one of your conversations also puts the run among that one's events."""
    require_approval: bool = False
    """Pause before the first step, until a person approves."""


class StartInlineWorkflow(StartWorkflow):
    spec: WorkflowSpec


class ForkRun(Shape):
    from_step: str = Field(max_length=63)
    """A step that the run came to."""
    latest: bool = False
    """Use today's spec in place of the pinned one."""


class RetryRun(Shape):
    """A retry takes no options."""


class SendSignal(Shape):
    payload: Json = None
    """The output of the step that takes the signal. It must fit that step's `outputSchema`."""


class JsonSchema(RootModel[dict[str, Json]]):
    pass


class WorkflowRuns(StartingView):
    def start(self, request: Request, workflow: str | WorkflowSpec, body: StartWorkflow) -> Response:
        terms = self.start_request(body, body.conversation_id)
        return self.accept(request, lambda: services.start(terms, workflow, body.input, body.require_approval))


class StoredRuns(WorkflowRuns):
    open_to_guests = ("POST",)

    @documented("startWorkflow", body=StartWorkflow, returns=wire.Run, status=202)
    def post(self, request: Request, name: str) -> Response:
        """Start a stored workflow. An `Idempotency-Key` header makes the request safe to repeat."""
        return self.start(request, name, StartWorkflow.parse(request.data))


class InlineRuns(WorkflowRuns):
    @documented("startInlineWorkflow", body=StartInlineWorkflow, returns=wire.Run, status=202)
    def post(self, request: Request) -> Response:
        """Start a workflow that is not stored."""
        body = StartInlineWorkflow.parse(request.data)
        if len(jsontext.dumps(body.spec.written())) > limits.MANIFEST_BYTES:
            limit = limits.in_words(limits.MANIFEST_BYTES)
            raise Refusal(413, "too_large", f"The spec is larger than the limit of {limit}.")
        return self.start(request, body.spec, body)


class Recordings(ApiView):
    @documented("listRecordings", page_of=wire.Recording, query={"namespace": str})
    def get(self, request: Request, name: str) -> Response:
        """What `ctxmesh replay` needs of each finished run of the workflow that the user may see, newest first."""
        self.claim(namespace := request.query_params.get("namespace", "default"))
        paginator = KeysetPagination(recordings.NEWEST_FIRST, recordings.TREE_BYTES)
        page = paginator.paginate_queryset(recordings.finished(self.caller, namespace, name), request)
        return paginator.get_paginated_response(recordings.of(page))


class SpecSchema(ApiView):
    @documented("getWorkflowSchema", returns=JsonSchema)
    def get(self, request: Request) -> Json:
        """The JSON Schema of a workflow's `spec`."""
        return planning.spec_schema()


class Fork(StartingView):
    @documented("forkRun", body=ForkRun, returns=wire.Run, status=202)
    def post(self, request: Request, id: UUID) -> Response:
        """Run a workflow again from a step, reusing the outputs from before it."""
        body, trace = ForkRun.parse(request.data), request.headers.get("traceparent", "")
        return self.accept(request, lambda: services.fork(self.caller, id, body.from_step, body.latest, trace))


class Retry(StartingView):
    @documented("retryRun", returns=wire.Run, status=202)
    def post(self, request: Request, id: UUID) -> Response:
        """Run a workflow again from where it stopped, reusing every step, item and branch that succeeded."""
        RetryRun.parse(request.data)
        return self.accept(request, lambda: services.retry(self.caller, id, request.headers.get("traceparent", "")))


class Signals(ApiView):
    @documented("signalRun", body=SendSignal, returns=wire.Run, status=202)
    def post(self, request: Request, id: UUID, name: str) -> Response:
        """Send a signal to a step at any depth below the run. An `Idempotency-Key` header makes it safe to repeat."""
        payload, key = SendSignal.parse(request.data).payload, request.headers.get("Idempotency-Key")
        return Response(services.signal(self.caller, id, name, payload, key).shown(), 202)
