"""Django over ASGI, with a fixed number of threads.

Django's own handler gives each request a thread until its response ends, and hops to it for every middleware. Here a
request makes one hop, to a shared thread. A response that waits or streams then holds no thread and no connection.
"""

import asyncio
import io
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from django.core.handlers.asgi import ASGIHandler
from django.http import HttpResponse, HttpResponseBase

from apps.runs import connections
from ctxmesh import jsontext, limits
from ctxmesh.errors import Refusal

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Mapping[str, Any]], Awaitable[None]]


class Handler(ASGIHandler):
    def __init__(self) -> None:
        self.load_middleware(is_async=False)

    async def __call__(self, scope: dict[str, Any], receive: Receive, send: Send) -> None:  # type: ignore[override]
        body = io.BytesIO()
        while body.tell() <= limits.PAYLOAD_BYTES:
            message = await receive()
            if message["type"] != "http.request":
                return
            body.write(message["body"])
            if not message.get("more_body"):
                break
        if body.tell() > limits.PAYLOAD_BYTES:
            response: HttpResponseBase = _too_large()
        else:
            response = await connections.off_loop(lambda: self._respond(scope, body))
        if response.streaming:
            await self._stream(response, receive, send)
        else:
            await self.send_response(response, send)

    def _respond(self, scope: dict[str, Any], body: io.BytesIO) -> HttpResponseBase:
        # The body is whole by now, whether it came in chunks or not.
        headers = [header for header in scope["headers"] if header[0] != b"content-length"]
        scope["headers"] = [*headers, (b"content-length", b"%d" % body.tell())]
        body.seek(0)
        request, refusal = self.create_request(scope, body)
        response = self.get_response(request) if request else refusal
        assert response is not None
        if response.streaming and not response.is_async:  # type: ignore[attr-defined]
            whole = HttpResponse(b"".join(response), status=response.status_code, headers=response.headers)
            response.close()
            return whole
        return response

    async def _stream(self, response: HttpResponseBase, receive: Receive, send: Send) -> None:
        sending = asyncio.ensure_future(self.send_response(response, send))
        hung_up = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([sending, hung_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hung_up.cancel()
            if not sending.cancel():
                sending.result()


def _too_large() -> HttpResponse:
    refusal = Refusal(
        413, "too_large", f"The request is larger than the limit of {limits.in_words(limits.PAYLOAD_BYTES)}."
    )
    return HttpResponse(jsontext.dumps(refusal.body()), status=413, content_type="application/json")
