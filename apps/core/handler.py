"""Django over ASGI, with a fixed number of threads.

Django's own handler gives each request a thread until its response ends, and hops to it for every middleware. Here a
request makes one hop, to a shared thread. A response that waits or streams then holds no thread and no connection.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.exception import convert_exception_to_response
from django.db import DatabaseError, InterfaceError
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.middleware.clickjacking import XFrameOptionsMiddleware
from django.middleware.common import CommonMiddleware
from django.middleware.security import SecurityMiddleware

from apps.core import connections
from apps.core.api import error_response
from apps.core.uploads import HungUp, Receive, request_of, uploads
from ctxmesh.errors import Refusal

Send = Callable[[Mapping[str, Any]], Awaitable[None]]

# Hashing a password takes a core for a good part of a second, and anyone may ask for it. Such requests queue for a
# thread of their own, and leave the shared ones to the API.
_password_thread = ThreadPoolExecutor(1, thread_name_prefix="passwords")
_PASSWORD_FORMS = re.compile("/admin/(login|password|users/[0-9]+/password)/")

# Signing in waits for the issuer, which may be slow. That too has threads of its own.
_sign_in_threads = ThreadPoolExecutor(4, thread_name_prefix="sign-in")
_SIGN_IN = "/admin/login/sso/"

# The API has no sessions, forms or static files, so its requests do not pay for the rest of the middleware.
_API_MIDDLEWARE: list[Callable[[Any], Any]] = [SecurityMiddleware, CommonMiddleware, XFrameOptionsMiddleware]


class Handler(ASGIHandler):
    _middleware_chain: Callable[[HttpRequest], Any]

    def __init__(self) -> None:
        self.load_middleware(is_async=False)
        admin = self._middleware_chain
        api = convert_exception_to_response(self._get_response)  # type: ignore[attr-defined]
        for middleware in reversed(_API_MIDDLEWARE):
            api = convert_exception_to_response(middleware(api))
        self._middleware_chain = lambda request: (api if request.path.startswith("/api/") else admin)(request)

    async def __call__(self, scope: dict[str, Any], receive: Receive, send: Send) -> None:  # type: ignore[override]
        headers = dict(scope["headers"])
        connections.credential.set(headers.get(b"authorization") or headers.get(b"cookie", b""))
        try:
            response = await self._serve(scope, receive)
        except HungUp:
            return
        if response.streaming:
            await self._stream(response, receive, send)
        else:
            await self.send_response(response, send)

    async def _serve(self, scope: dict[str, Any], receive: Receive) -> HttpResponseBase:
        async with AsyncExitStack() as holding:
            try:
                body = await uploads.read(scope, receive, holding)
            except (Refusal, RequestDataTooBig, DatabaseError, InterfaceError) as error:
                return error_response(error)
            if threads := _threads_of_its_own(scope):
                respond = connections.borrowed()(self._respond)
                return await asyncio.get_running_loop().run_in_executor(threads, respond, scope, body)
            return await connections.off_loop(lambda: self._respond(scope, body))

    def _respond(self, scope: dict[str, Any], body: bytes) -> HttpResponseBase:
        # The body is whole by now, whether it came in chunks or not.
        headers = [header for header in scope["headers"] if header[0] != b"content-length"]
        scope["headers"] = [*headers, (b"content-length", b"%d" % len(body))]
        try:
            request = request_of(scope, body)
        except Refusal as refusal:
            return error_response(refusal)
        response = self.get_response(request)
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


def _threads_of_its_own(scope: dict[str, Any]) -> ThreadPoolExecutor | None:
    if scope["method"] == "POST" and _PASSWORD_FORMS.fullmatch(scope["path"]):
        return _password_thread
    return _sign_in_threads if scope["path"].startswith(_SIGN_IN) else None
