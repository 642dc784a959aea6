"""This is the driver for agents that are A2A servers.

The first delivery of a call sends the message, and each later one polls.
"""

import asyncio
import hashlib
from collections.abc import Coroutine
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from a2a.types import AgentCard, GetTaskRequest, Message, Part, Role, SendMessageRequest, Task, TaskState
from a2a.utils.constants import TERMINAL_TASK_STATES
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError, UnsupportedOperationError
from django.conf import settings
from django.db import DatabaseError, InterfaceError, transaction
from django.utils import timezone

from apps.a2a import parts
from apps.a2a.client.remote import Remote, RemoteError
from apps.a2a.models import RemoteTask
from apps.runs.worker import calls
from ctxmesh import jsontext
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Done, Failed, Outage, Pending, Reply, Result, ToolCall, ToolCalls
from ctxmesh.engine.agents.routing import ASK
from ctxmesh.failures import FailureType

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.1, 30
CANCEL_GRACE_SECONDS = 30


def invoke(call: Invocation) -> Coroutine[Any, Any, Reply]:
    remote = Remote.of(call)
    if record := RemoteTask.objects.filter(call_key=call.key).first():
        return _poll(call, remote, record)
    if (answer := _answer_of_person(call)) and answer["isError"]:
        type = FailureType(answer["code"]) if answer["code"] in list(FailureType) else FailureType.AGENT_ERROR
        return asyncio.sleep(0, Failed(f"The question of {call.agent} got no answer. {answer['content']}", type))
    return _send_shielded(call, remote, _asking_task(call))


def _answer_of_person(call: Invocation) -> Result | None:
    """Return what became of the question that the run's last call ended in, if this is not its first."""
    return call.turns[-1]["calls"][0]["result"] if call.turns else None


def _asking_task(call: Invocation) -> RemoteTask | None:
    """Return the task whose question this call answers: the run's own, or the one that its conversation left open."""
    asking = RemoteTask.objects.filter(state=RemoteTask.State.ASKING)
    if call.turns:
        return asking.filter(call_key__startswith=f"{call.run.id}:").first()
    return asking.filter(context_id=context_id).first() if (context_id := _context_id(call)) else None


async def _send_shielded(call: Invocation, remote: Remote, asking: RemoteTask | None) -> Reply:
    """Send the message.

    If the run is cancelled meanwhile, still await the reply a while: it names the task to cancel.
    """
    sending = calls.in_background(_send(call, remote, asking))
    try:
        return await asyncio.shield(sending)
    except asyncio.CancelledError:
        asyncio.get_running_loop().call_later(CANCEL_GRACE_SECONDS, sending.cancel)
        raise


async def _send(call: Invocation, remote: Remote, asking: RemoteTask | None) -> Reply:
    now = timezone.now()
    record = RemoteTask(call.key, call.run.id, context_id=_context_id(call), created_at=now, release_at=now)
    try:
        async with remote.connected() as (client, card):
            answers = []
            if asking:  # unless the server has forgotten or closed that task
                with suppress(TaskNotFoundError, UnsupportedOperationError, InvalidParamsError):
                    answers = [each async for each in client.send_message(_request(call, card, asking.task_id))]
                    record.question = asking.question
            if call.turns and not answers:  # a new task would do again what the old one has done
                raise RemoteError("no longer takes an answer to its question")
            [answer] = answers or [each async for each in client.send_message(_request(call, card))]
            if answer.HasField("message"):
                record.state, reply = RemoteTask.State.ENDED, await _done(call, list(answer.message.parts))
            elif answer.task.id:
                record.task_id, reply = answer.task.id, await _reply_for(call, remote, answer.task, record)
            else:
                raise RemoteError("answered with neither a message nor a task with an id")
    except RemoteError as error:
        return error.reply(call.agent)
    await _save(call, record, answered=asking)
    return reply


async def _poll(call: Invocation, remote: Remote, record: RemoteTask) -> Reply:
    try:
        async with remote.connected() as (client, _):
            task = await client.get_task(GetTaskRequest(id=record.task_id, history_length=1))
            reply = await _reply_for(call, remote, task, record)
    except RemoteError as error:  # the task may well outlast a restart of its server, so it keeps its whole timeout
        reply = error.reply(call.agent)
        return Outage(reply.message, getattr(reply, "retry_after", None), busy=True) if error.is_transient else reply
    if record.state != RemoteTask.State.OPEN:
        await _save(call, record)
    return reply


async def _reply_for(call: Invocation, remote: Remote, task: Task, record: RemoteTask) -> Reply:
    """Return the reply that the task's state stands for. `record` is brought up to date, but not saved."""
    state, said = task.status.state, list(task.status.message.parts)
    words = remote.without_credential(" ".join(part.text for part in said if part.text)) or "it gave no reason"
    if state in TERMINAL_TASK_STATES:
        record.state = RemoteTask.State.ENDED
    match state:
        case TaskState.TASK_STATE_COMPLETED:
            last = [part for message in task.history[-1:] if message.role == Role.ROLE_AGENT for part in message.parts]
            return await _done(
                call, [part for each in task.artifacts for part in parts.joined(each.parts)] or said or last
            )
        case TaskState.TASK_STATE_FAILED | TaskState.TASK_STATE_REJECTED | TaskState.TASK_STATE_CANCELED:
            outcome = TaskState.Name(state).removeprefix("TASK_STATE_").lower()
            return Failed(f"The task of {call.agent} ended as {outcome}: {words}")
        case TaskState.TASK_STATE_INPUT_REQUIRED if not (record.context_id or call.spec.runtime.ask):
            return Failed(f"{call.agent} needs more input, which takes a conversation or its runtime.ask: {words}")
        case TaskState.TASK_STATE_INPUT_REQUIRED:
            question = hashlib.sha256(task.status.SerializeToString(deterministic=True)).hexdigest()
            # Just after it has been answered, a task may still show its last question.
            if question != record.question or record.state == RemoteTask.State.ASKING:
                record.state, record.question = RemoteTask.State.ASKING, question
                if call.spec.runtime.ask:
                    form = parts.members_of(task.status.message.metadata).get("ctxmesh")
                    arguments = {"question": words, "schema": form.get("schema") if isinstance(form, dict) else None}
                    return ToolCalls([ToolCall(id=call.key, name=ASK, arguments=arguments)])
                record.release_at = timezone.now() + timedelta(seconds=settings.APPROVAL_SECONDS)
                return await _done(call, said)
        case TaskState.TASK_STATE_AUTH_REQUIRED:  # it is given to the server directly, and the task then goes on
            return _pending(record, f"{call.agent} waits for authorization: {words}")
    return _pending(record, f"{call.agent} is working on its task.")


async def _done(call: Invocation, answer: list[Part]) -> Reply:
    read = partial(parts.value_of, answer, call.output_schema)  # it may check a costly schema
    return Done(await calls.in_thread(call.run.namespace, read))


def _pending(record: RemoteTask, message: str) -> Pending:
    """Return a reply that asks for another poll, soon enough to notice a task's end within a quarter of its length."""
    age = (timezone.now() - record.created_at).total_seconds()
    return Pending(message, min(max(MIN_POLL_SECONDS, age / 4), MAX_POLL_SECONDS))


def _request(call: Invocation, card: AgentCard, task_id: str | None = None) -> SendMessageRequest:
    takes_data = any(mode in (parts.JSON, "application/*", "*/*") for mode in card.default_input_modes)
    context_id = None if task_id else _context_id(call)
    answer = _answer_of_person(call)
    message = Message(
        message_id=call.key,
        task_id=task_id,
        context_id=str(context_id) if context_id else None,
        role=Role.ROLE_USER,
        parts=[parts.part_of(answer["content"] if answer else call.input, as_text=not takes_data)],
    )
    rest = {key: value for key, value in call.body().items() if key not in ("input", "tools", "toolResults")}
    metadata = {
        key: value if parts.is_carried_exactly(value) else jsontext.dumps(value).decode() for key, value in rest.items()
    }
    return SendMessageRequest(message=message, metadata={"ctxmesh": metadata})


def _context_id(call: Invocation) -> UUID | None:
    """Return the A2A context that an agent's turns in one conversation share, or None for any other call."""
    return uuid5(NAMESPACE_URL, f"{call.run.stream_id}/{call.agent}") if "turn" in call.run.context else None


async def _save(call: Invocation, record: RemoteTask, answered: RemoteTask | None = None) -> None:
    """Save the record, retrying through a restart of the database, because the task has been paid for."""

    @transaction.atomic
    def save() -> None:
        if answered:
            RemoteTask.objects.filter(pk=answered.pk).delete()
        if record.task_id:
            record.save()

    while True:
        with suppress(DatabaseError, InterfaceError):
            return await calls.in_thread(call.run.namespace, save)
        await asyncio.sleep(0.5)
