"""This module serves a function as an ASGI application that speaks the agent protocol."""

import inspect
import json
import logging
import operator
import os
from collections.abc import Callable
from functools import partial, reduce
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints, overload

import uvicorn
from pydantic import TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.types import Receive, Scope, Send

from ctxmesh import jsontext, limits
from ctxmesh.client import DEFAULT_URL
from ctxmesh.errors import Fault, Refusal, invalid
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.kit.calls import Call
from ctxmesh.kit.identity import Verifier
from ctxmesh.kit.replies import Busy, Failed, Later, Tools
from ctxmesh.shapes import message_of
from ctxmesh.wire import AgentReply, AgentRequest, ToolCall

log = logging.getLogger(__name__)

Function = Callable[..., Any]

_REQUEST = TypeAdapter(AgentRequest)
NOT_OUTPUTS = (Tools, ToolCall, Later)
# A call carries history, state and tool results beside an input that may itself be as large as the limit.
MAX_REQUEST_BYTES = 16 * limits.PAYLOAD_BYTES


class Agent:
    """An ASGI application that serves `POST /invoke`, and `GET /` with its name and schemas.

    `function` is still there for unit tests.
    """

    def __init__(
        self, function: Function, *, name: str | None = None, audience: str | None = None, platform: str | None = None
    ) -> None:
        parameters = list(inspect.signature(function).parameters)
        if len(parameters) not in (1, 2):
            raise TypeError(f"{function.__name__} should take the input, and may take a Call after it.")
        hints = get_type_hints(function, include_extras=True)
        self.function = function
        self.name = name or function.__name__.strip("_").replace("_", "-")
        self.description = inspect.getdoc(function) or ""
        self._arity = len(parameters)
        self._input: TypeAdapter[Any] = TypeAdapter(hints.get(parameters[0], Any))
        self._output: TypeAdapter[Any] = TypeAdapter(_output_type(hints.get("return", Any)))
        self._platform = platform or os.environ.get("CTXMESH_URL") or DEFAULT_URL
        self._verifier = Verifier(self._platform, audience) if audience else None
        self._app = Starlette(routes=[Route("/invoke", self._invoke, methods=["POST"]), Route("/", self._describe)])

    @property
    def input_schema(self) -> Json:
        return self._input.json_schema()

    @property
    def output_schema(self) -> Json:
        return self._output.json_schema(mode="serialization")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def _describe(self, request: Request) -> Response:
        schemas = {"inputSchema": self.input_schema, "outputSchema": self.output_schema}
        return _json({"name": self.name, "description": self.description, **schemas})

    async def _invoke(self, request: Request) -> Response:
        try:
            call = await self._accept(request)
            outcome = await self._decide(_checked(self._input, call.request.input, "input"), call)
            return Response(status_code=202) if isinstance(outcome, Later) else _json(call.reply(outcome).as_json())
        except Busy as busy:
            return Response(status_code=busy.status, headers={"Retry-After": str(busy.retry_after)})
        except Refusal as refusal:
            return _failure(refusal.status, f"{self.name} refused the call. {refusal.message}")
        except Exception as error:
            # An exception's text may hold secrets, and whoever started the run can read this message.
            log.exception("The agent %s raised an exception", self.name)
            return _failure(500, f"{self.name} raised {type(error).__name__}. Its log has the traceback.")

    async def _accept(self, request: Request) -> Call:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        identity = await run_in_threadpool(self._verifier.verify, token) if self._verifier else None
        body = _checked(_REQUEST, await _read_json(request), "body")
        return Call(body, dict(request.headers), identity, self._platform)

    async def _decide(self, input: object, call: Call) -> object:
        arguments = (input, call)[: self._arity]
        try:
            if inspect.iscoroutinefunction(self.function):
                outcome = await self.function(*arguments)
            else:
                outcome = await run_in_threadpool(self.function, *arguments)
        except Failed as failure:
            return failure
        except Refusal as refusal:  # from a peer or the platform: a 429 of theirs must not pass for the agent's own
            kind = refusal.code if refusal.code in list(FailureType) else FailureType.TOOL_ERROR
            return Failed(f"{refusal.code}: {refusal.message}", kind)
        if isinstance(outcome, NOT_OUTPUTS):
            return outcome
        try:
            output = _checked(self._output, outcome, "output")
        except Refusal as refusal:
            return Failed(f"{self.name} broke its own return type. {refusal.message}")
        return self._output.dump_python(output, by_alias=True)


@overload
def agent(function: Function, /) -> Agent: ...
@overload
def agent(
    *, name: str | None = None, audience: str | None = None, platform: str | None = None
) -> Callable[[Function], Agent]: ...
def agent(function: Function | None = None, /, **options: Any) -> Agent | Callable[[Function], Agent]:
    """Make an agent of a function, whose annotations give its schemas.

    With `audience` ("NAMESPACE/NAME"), it takes only calls whose run token `platform` signed for that agent.
    """
    decorate: Callable[[Function], Agent] = partial(Agent, **options)
    return decorate(function) if function else decorate


def application(*agents: Agent) -> Starlette:
    """Return one ASGI application for several agents, each with the endpoint `/<name>`."""
    return Starlette(routes=[Mount(f"/{each.name}", each) for each in agents])


def serve(*agents: Agent, host: str = "127.0.0.1", port: int = 9000) -> None:
    """Serve `application(*agents)` until interrupted."""
    for each in agents:
        print(f"{each.name}: http://{host}:{port}/{each.name}", flush=True)
    uvicorn.run(application(*agents), host=host, port=port, log_level="warning")


def _output_type(annotation: Any) -> Any:
    choices = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return reduce(operator.or_, [each for each in choices if each not in NOT_OUTPUTS] or [Any])


async def _read_json(request: Request) -> Json:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise Refusal(413, "too_large", f"The body is larger than {limits.in_words(MAX_REQUEST_BYTES)}.")
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, "invalid", f"The body is not valid JSON: {error}") from None


def _checked(adapter: TypeAdapter[Any], value: object, what: str) -> Any:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        faults = [Fault((what, *each["loc"]), message_of(each)) for each in error.errors()[:20]]
        raise invalid(f"The {what} does not fit", faults) from None


def _json(body: Json, status: int = 200) -> Response:
    return Response(jsontext.dumps(body), status, media_type="application/json")


def _failure(status: int, message: str) -> Response:
    return _json(AgentReply.failure(FailureType.AGENT_ERROR, message).as_json(), status)
