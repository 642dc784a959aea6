"""What an A2A client can do with tasks. Each is a thin caller of the services behind the REST API."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID, uuid4

from a2a.types import ListTasksRequest, Message, TaskState
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import InvalidParamsError, TaskNotCancelableError, TaskNotFoundError, UnsupportedOperationError
from a2a.utils.task import validate_page_size
from django.core import signing
from django.db.models import OuterRef, Q, QuerySet, Subquery, TextField
from django.db.models.expressions import Combinable
from django.db.models.functions import Cast, Coalesce

from apps.a2a import parts
from apps.a2a.models import ServedTask
from apps.a2a.server.rendering import STATES, asker_of
from apps.a2a.server.targets import Target
from apps.conversations import services as conversations
from apps.core.fields import stored_bytes
from apps.core.pagination import first_rows
from apps.core.prepared import execute
from apps.runs import idempotency, visibility
from apps.runs import services as runs
from apps.runs.models import Run
from apps.workflows import services as workflows
from ctxmesh.engine.control import StartRequest
from ctxmesh.failures import Status
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller

_CONTEXT_ID = re.compile(r"[!-~]{1,200}")
_PAGES = "page of A2A tasks"


def start(caller: Caller, target: Target, message: Message, traceparent: str) -> ServedTask:
    """Start a task, or answer its question. A message that comes again, with the same `messageId`, does nothing new."""
    caller.require(target.namespace, "run")
    if message.task_id:
        return _answer(caller, target, message)
    context_id = _checked(message.context_id or str(uuid4()))
    input = parts.value_of(message.parts, target.input_schema())

    def begin() -> Run:
        if target.is_team:
            run = _converse(caller, target, context_id, input, traceparent)
        else:
            run = workflows.start(
                StartRequest(caller, target.namespace, None, traceparent, context_id), target.name, input
            )
        ServedTask.objects.create(
            id=run.id, run=run, stream_id=run.stream_id, target=str(target), context_id=context_id
        )
        return run

    run = idempotency.once([caller.user_id, str(target)], message.message_id, [message.context_id, input], begin)
    return get(caller, target, str(run.id))


def get(caller: Caller, target: Target, task_id: str) -> ServedTask:
    with suppress(ValueError, ServedTask.DoesNotExist):
        found = _with_latest_runs(_visible(caller, target).filter(id=UUID(task_id)))
        task: ServedTask = _with_questions(caller, found).get()
        return task
    raise TaskNotFoundError


def cancel(caller: Caller, target: Target, task_id: str) -> ServedTask:
    while not (task := get(caller, target, task_id)).run.is_final or task.run.handoff_to_id:
        runs.cancel(caller, task.run.id)
    if task.run.status != Status.CANCELLED:
        raise TaskNotCancelableError(f"The task has ended already: it {task.run.status}.")
    return task


def page(caller: Caller, target: Target, request: ListTasksRequest) -> tuple[list[ServedTask], int, int, str]:
    """Return a page of tasks, latest change first, with its most rows, the total, and the next page's token."""
    size = request.page_size if request.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    tasks = _visible(caller, target)
    if request.context_id:
        tasks = tasks.filter(context_id=_checked(request.context_id))
    found = _with_questions(caller, _with_latest_runs(tasks)).annotate(
        at=Coalesce("run__finished_at", "run__created_at")
    )
    if request.status == TaskState.TASK_STATE_INPUT_REQUIRED:
        found = found.filter(asker_id__isnull=False)
    elif request.status:
        statuses = [status for status, state in STATES.items() if state == request.status]
        found = found.filter(run__status__in=statuses, asker_id=None)
    if request.HasField("status_timestamp_after"):
        found = found.filter(at__gte=request.status_timestamp_after.ToDatetime(UTC))
    total = found.count()
    if request.page_token:
        at, last = _read_token(request.page_token)
        found = found.filter(Q(at__lt=at) | Q(at=at, id__lt=last))
    if request.include_artifacts:
        task_bytes: Combinable = Subquery(Run.objects.filter(id=OuterRef("run_id")).values_list(Run.BYTES))
    else:
        found, task_bytes = found.defer("run__output"), stored_bytes("run__action", "run__error")
    rows, has_more = first_rows(found, ["-at", "-id"], size, task_bytes)
    token = signing.dumps([rows[-1].at.isoformat(), str(rows[-1].id)], salt=_PAGES) if has_more else ""
    return rows, size, total, token


def _answer(caller: Caller, target: Target, message: Message) -> ServedTask:
    task = get(caller, target, message.task_id)

    def answer() -> Run:
        if (asker := asker_of(task)) is None:
            raise UnsupportedOperationError("The task asks you nothing. For a new task, send the contextId alone.")
        output = parts.value_of(message.parts, asker.action["schema"])
        runs.decide(caller, asker.id, True, asker.action["id"], output=output)
        return task.run  # not the asker, since keys are pruned by their roots

    sent = [message.task_id, parts.value_of(message.parts)]
    idempotency.once([caller.user_id, str(target)], message.message_id, sent, answer)
    return get(caller, target, message.task_id)


def _converse(caller: Caller, target: Target, context_id: str, input: Json, traceparent: str) -> Run:
    """Send the input to the context's conversation. Two users who choose the same contextId each get their own."""
    execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"{caller.user_id} {target} {context_id}"])
    earlier = ServedTask.objects.filter(target=str(target), context_id=context_id, run__user_id=caller.user_id)
    conversation_id = earlier.values_list("stream_id", flat=True).first()
    conversation_id = conversation_id or conversations.create(caller, target.namespace, team=target.name).id
    return conversations.send(caller, conversation_id, input, traceparent=traceparent)


def _visible(caller: Caller, target: Target) -> QuerySet[ServedTask]:
    caller.require(target.namespace, "read")
    tasks = ServedTask.objects.filter(target=str(target))
    return tasks if caller.can_see_all(target.namespace) else tasks.filter(run__user_id=caller.user_id)


def _with_latest_runs(tasks: QuerySet[ServedTask]) -> QuerySet[ServedTask]:
    """Return the tasks with their runs. A task goes on through handoffs, so its run is the last of them."""
    successor = Run.objects.filter(id=OuterRef("run_id")).values("handoff_to_id")
    while tasks.filter(run__handoff_to_id__isnull=False).update(run_id=Coalesce(Subquery(successor), "run_id")):
        pass
    return tasks.select_related("run").defer("run__input", "run__output_schema", "run__reused")


def _with_questions(caller: Caller, tasks: QuerySet[ServedTask]) -> QuerySet[Any]:
    """Give each task an `asker_id`: the oldest run, at any depth, with a question that the caller may answer."""
    asking = visibility.approvals(caller).filter(root_id=OuterRef("run_id")).alias(text=Cast("action", TextField()))
    asking = asking.filter(text__startswith='{"kind":"input"').order_by("ordinal")
    return tasks.annotate(asker_id=Subquery(asking.values("id")[:1]))


def _checked(context_id: str) -> str:
    if not _CONTEXT_ID.fullmatch(context_id):
        raise InvalidParamsError("contextId should be at most 200 visible ASCII characters.")
    return context_id


def _read_token(token: str) -> tuple[datetime, str]:
    try:
        at, last = signing.loads(token, salt=_PAGES)
    except signing.BadSignature:
        raise InvalidParamsError("pageToken should be the nextPageToken of a page.") from None
    return datetime.fromisoformat(at), last
