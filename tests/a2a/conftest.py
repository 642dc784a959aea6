"""The SDK's own server, around a scripted agent."""

from contextlib import ExitStack

import pytest
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

from apps.devtools.stack.asgi import served


class Server(AgentExecutor):
    """`script(context, task)` gets the SDK's request context and task updater.

    `intercept(request)` is awaited before each POST, and may return a status or a response to answer with.
    """

    def __init__(self, script):
        self.script, self.intercept = script, None
        self.received, self.cancelled, self.headers = [], [], []

    def mount(self, url, binding, version, modes, schemes):
        self.url = url
        card = AgentCard(
            name="scripted",
            description="Follows a script.",
            version="1",
            supported_interfaces=[AgentInterface(url=url, protocol_binding=binding, protocol_version=version)],
            capabilities=AgentCapabilities(streaming=True),
            security_schemes=schemes,
            default_input_modes=modes,
            default_output_modes=modes,
            skills=[AgentSkill(id="all", name="all", description="All.", tags=["all"])],
        )
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        rpc = create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
        self.app = Starlette(routes=[*create_agent_card_routes(card), *rpc, *create_rest_routes(handler)])

    async def asgi(self, scope, receive, send):
        if scope["type"] != "http":
            return
        answer = None
        if scope["method"] == "POST":
            self.headers.append(Request(scope).headers)
            answer = self.intercept and await self.intercept(Request(scope))
        await (Response(status_code=answer) if isinstance(answer, int) else answer or self.app)(scope, receive, send)

    async def execute(self, context, event_queue):
        self.received.append(context)
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if not context.current_task and not getattr(self.script, "makes_no_task", False):
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        await self.script(context, task)

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@pytest.fixture
def a2a_server():
    with ExitStack() as stack:

        def start(script, binding="JSONRPC", version="1.0", modes=("application/json",), schemes=None):
            server = Server(script)

            async def app(scope, receive, send):
                await server.asgi(scope, receive, send)

            server.mount(stack.enter_context(served(app)), binding, version, modes, schemes)
            return server

        yield start
