"""A2A's operations, for the SDK's dispatcher. While one waits it holds no thread and no connection."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection
from typing import Any, NoReturn, TypeVar
from uuid import UUID

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatusUpdateEvent,
)
from a2a.utils import errors
from a2a.utils.constants import TERMINAL_TASK_STATES

from apps.a2a.server import tasks
from apps.a2a.server.rendering import task_of
from apps.a2a.server.targets import Target
from apps.core import connections, fairness
from apps.core.api import as_refusal
from apps.core.authentication import authenticate
from apps.runs.watcher import watcher
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller

T = TypeVar("T")

RECHECK_SECONDS = 15
PAUSED_SECONDS = 2


class Handler(RequestHandler):
    """Serves one request. The token is checked at every read, so a wait ends when its access does."""

    def __init__(self, target: Target, token: str, traceparent: str) -> None:
        self._target, self._token, self._traceparent = target, token, traceparent
        self.refusal: Refusal | None = None
        """A refusal that A2A has no error for, and leaves to HTTP."""

    @validate_request_params
    async def on_message_send(self, params: SendMessageRequest, context: ServerCallContext) -> Task:
        task = await self._start(params)
        while task.status.state == TaskState.TASK_STATE_WORKING and not params.configuration.return_immediately:
            task = await self._next(task)
        return task

    @validate_request_params
    async def on_message_send_stream(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        async for event in self._follow(await self._start(params), {TaskState.TASK_STATE_INPUT_REQUIRED}):
            yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        task = await self._get(params.id)
        if task.status.state in TERMINAL_TASK_STATES:
            raise errors.UnsupportedOperationError("The task has ended. GetTask has its result.")
        async for event in self._follow(task):
            yield event

    @validate_request_params
    async def on_get_task(self, params: GetTaskRequest, context: ServerCallContext) -> Task:
        return await self._get(params.id)

    @validate_request_params
    async def on_cancel_task(self, params: CancelTaskRequest, context: ServerCallContext) -> Task:
        return await self._as_caller(lambda caller: task_of(tasks.cancel(caller, self._target, params.id)))

    async def on_list_tasks(self, params: ListTasksRequest, context: ServerCallContext) -> ListTasksResponse:
        def read(caller: Caller) -> ListTasksResponse:
            found, size, total, token = tasks.page(caller, self._target, params)
            page = [task_of(each, params.include_artifacts) for each in found]
            return ListTasksResponse(tasks=page, page_size=size, total_size=total, next_page_token=token)

        return await self._as_caller(read)

    async def on_get_extended_agent_card(self, *_: Any, **__: Any) -> NoReturn:
        raise errors.UnsupportedOperationError("There is no extended card: the one card takes a token already.")

    async def _refuse_push(self, *_: Any, **__: Any) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _refuse_push

    async def _start(self, params: SendMessageRequest) -> Task:
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        target, message = self._target, params.message
        return await self._as_caller(lambda caller: task_of(tasks.start(caller, target, message, self._traceparent)))

    async def _get(self, task_id: str) -> Task:
        return await self._as_caller(lambda caller: task_of(tasks.get(caller, self._target, task_id)))

    async def _next(self, task: Task) -> Task:
        """Return the task once it may have changed."""
        if task.status.state != TaskState.TASK_STATE_WORKING:
            await asyncio.sleep(PAUSED_SECONDS)
        else:
            with watcher().until_at_rest(UUID(str(task.metadata["runId"]))) as watch:
                await watch.wait(RECHECK_SECONDS)
        return await self._get(task.id)

    async def _follow(self, task: Task, until: Collection[int] = ()) -> AsyncGenerator[Event]:
        """Yield the task and its changes, until it has ended or is in one of these states."""
        yield task
        ids: dict[str, Any] = {"task_id": task.id, "context_id": task.context_id}
        while task.status.state not in (*TERMINAL_TASK_STATES, *until):
            before = task.status
            task = await self._next(task)
            for artifact in task.artifacts:
                yield TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
            if (task.status.state, task.status.message.message_id) != (before.state, before.message.message_id):
                yield TaskStatusUpdateEvent(status=task.status, metadata=task.metadata, **ids)

    async def _as_caller(self, action: Callable[[Caller], T]) -> T:
        def act() -> T:
            caller = authenticate(self._token)
            fairness.claim_namespace(self._target.namespace)
            return action(caller)

        try:
            return await connections.off_loop(act)
        except errors.A2AError:
            raise
        except Exception as error:
            refusal = as_refusal(error)
            if refusal.status in (409, 413, 422):
                raise errors.InvalidParamsError(refusal.message, {"code": refusal.code}) from None
            self.refusal = refusal
            raise errors.InternalError(refusal.message, {"code": refusal.code}) from None
