"""This module serves a function as an ASGI application that speaks the agent protocol."""

import inspect
import json
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, get_type_hints, overload

import uvicorn
from pydantic import TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.types import Receive, Scope, Send

from ctxmesh import jsontext, limits, ndjson
from ctxmesh.client import DEFAULT_URL
from ctxmesh.errors import Fault, Refusal, invalid
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.kit import functions
from ctxmesh.kit.calls import Call
from ctxmesh.kit.functions import NOT_OUTPUTS, Function
from ctxmesh.kit.identity import Verifier
from ctxmesh.kit.replies import Busy, Failed, Later, are_tool_calls, reply_for
from ctxmesh.kit.streaming import StreamedResponse
from ctxmesh.shapes import message_of
from ctxmesh.wire import AgentRequest

log = logging.getLogger(__name__)

_REQUEST = TypeAdapter(AgentRequest)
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
        self._output: TypeAdapter[Any] = TypeAdapter(functions.output_type(function, hints.get("return", Any)))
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
        except Exception as error:
            return self._explain(error)
        respond = partial(self._respond, call)
        return StreamedResponse(respond) if functions.streams(self.function) else await respond(ndjson.discard)

    async def _respond(self, call: Call, on_delta: ndjson.OnDelta) -> Response:
        try:
            outcome = await self.decide(call, partial(functions.run, on_delta=on_delta))
            return Response(status_code=202) if isinstance(outcome, Later) else _json(call.reply(outcome).as_json())
        except Exception as error:
            return self._explain(error, call)

    def _explain(self, error: Exception, call: Call | None = None) -> Response:
        """Return the response for an exception. What the call has spent is reported with it."""
        match error:
            case Busy():
                response = _json(call.spent(), error.status) if call and call.usage else Response(None, error.status)
                response.headers["Retry-After"] = str(error.retry_after)
                return response
            case Refusal():
                status, message = error.status, f"{self.name} refused the call. {error.message}"
            case _:
                # An exception's text may hold secrets, and whoever started the run can read this message.
                log.error("The agent %s raised an exception", self.name, exc_info=error)
                status, message = 500, f"{self.name} raised {type(error).__name__}. Its log has the traceback."
        reply = call.reply(Failed(message)) if call else reply_for(Failed(message))
        return _json(reply.as_json(), status)

    async def _accept(self, request: Request) -> Call:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        identity = await run_in_threadpool(self._verifier.verify, token) if self._verifier else None
        body = _checked(_REQUEST.validate_python, await _read_json(request), "body")
        return Call(body, dict(request.headers), identity, self._platform)

    async def decide(self, call: Call, run: Callable[[Function, tuple[object, ...]], Awaitable[object]]) -> object:
        """Have `run` call the function, and return its outcome. The input and the output are held to their types."""
        input = _checked(partial(_from_json, self._input), call.request.input, "input")
        try:
            outcome = await run(self.function, (input, call)[: self._arity])
        except Failed as failure:
            return failure
        except Refusal as refusal:  # from a peer or the platform: a 429 of theirs must not pass for the agent's own
            kind = refusal.code if refusal.code in list(FailureType) else FailureType.TOOL_ERROR
            return Failed(f"{refusal.code}: {refusal.message}", kind)
        if isinstance(outcome, NOT_OUTPUTS) or are_tool_calls(outcome):
            return outcome
        try:
            output = _checked(self._output.validate_python, outcome, "output")
        except Refusal as refusal:
            return Failed(f"{self.name} broke its own return type. {refusal.message}")
        return _to_json(self._output, output)


@overload
def agent(function: Function, /) -> Agent: ...
@overload
def agent(
    *, name: str | None = None, audience: str | None = None, platform: str | None = None
) -> Callable[[Function], Agent]: ...
def agent(function: Function | None = None, /, **options: Any) -> Agent | Callable[[Function], Agent]:
    """Make an agent of a function, whose annotations give its schemas. A generator yields live text.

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


def _from_json(adapter: TypeAdapter[Any], value: Json) -> Any:
    """Validate a value as it is, or else as JSON, from which even a strict type takes a date as text."""
    with suppress(ValidationError):
        return adapter.validate_python(value)
    return adapter.validate_json(json.dumps(value))


def _to_json(adapter: TypeAdapter[Any], value: object) -> Json:
    """Serialize by pydantic's rules for JSON. What is JSON already stays as it is, lone surrogates in keys included."""
    if not _has_serializer(adapter.core_schema):
        with suppress(TypeError):
            jsontext.dumps(value)
            return adapter.dump_python(value, by_alias=True)
    return adapter.dump_python(value, mode="json", by_alias=True)


def _has_serializer(schema: object) -> bool:
    if isinstance(schema, dict):
        return "serialization" in schema or any(map(_has_serializer, schema.values()))
    return isinstance(schema, list | tuple) and any(map(_has_serializer, schema))


def _checked(validate: Callable[[Any], Any], value: object, what: str) -> Any:
    try:
        return validate(value)
    except ValidationError as error:
        faults = [Fault((what, *each["loc"]), message_of(each)) for each in error.errors()[:20]]
        raise invalid(f"The {what} does not fit", faults) from None


def _json(body: Json, status: int = 200) -> Response:
    return Response(jsontext.dumps(body), status, media_type="application/json")
