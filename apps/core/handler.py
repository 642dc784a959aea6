"""Django over ASGI, with a fixed number of threads.

Django's own handler gives each request a thread until its response ends, and hops to it for every middleware. Here a
request makes one hop, to a shared thread. A response that waits or streams then holds no thread and no connection.
"""

import asyncio
import io
import re
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django.core.handlers.asgi import ASGIHandler
from django.http import HttpResponse, HttpResponseBase

from apps.core import connections
from ctxmesh import jsontext, limits
from ctxmesh.errors import Refusal

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Mapping[str, Any]], Awaitable[None]]

# Hashing a password takes a core for a good part of a second, and anyone may ask for it. Such requests queue for a
# thread of their own, and leave the shared ones to the API.
_password_thread = ThreadPoolExecutor(1, thread_name_prefix="passwords")
_PASSWORD_FORMS = re.compile("/admin/(login|password|users/[0-9]+/password)/")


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
        elif _hashes_a_password(scope):
            respond = connections.borrowed()(self._respond)
            response = await asyncio.get_running_loop().run_in_executor(_password_thread, respond, scope, body)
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


def _hashes_a_password(scope: dict[str, Any]) -> bool:
    return bool(scope["method"] == "POST" and _PASSWORD_FORMS.fullmatch(scope["path"]))


def _too_large() -> HttpResponse:
    refusal = Refusal(
        413, "too_large", f"The request is larger than the limit of {limits.in_words(limits.PAYLOAD_BYTES)}."
    )
    return HttpResponse(jsontext.dumps(refusal.body()), status=413, content_type="application/json")
