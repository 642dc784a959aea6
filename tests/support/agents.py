"""Scripted agents behind a real HTTP server."""

import asyncio
import inspect
import json
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Call:
    body: dict
    headers: Mapping[str, str]
    request: web.Request = field(repr=False)
    """For a handler that streams its reply."""
    at: float = field(default_factory=time.monotonic)
    finished: bool = False
    aborted: bool = False
    """The caller hung up before the handler had answered."""

    @property
    def input(self):
        return self.body["input"]


def echo(call):
    return {"output": call.input}


async def hang(call):
    await asyncio.Event().wait()


class Agents:
    """A handler takes a `Call` and returns the reply as a dict, or an aiohttp response.

    A plain function runs on a thread, so it may block. A coroutine is cancelled when the caller hangs up.
    """

    def __init__(self):
        self._handlers = {}
        self._calls = defaultdict(list)
        self._threads = ThreadPoolExecutor(max_workers=1000)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def stop(self):
        """Drop every connection, and refuse new ones until `restart()`."""
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()

    def restart(self):
        asyncio.run_coroutine_threadsafe(self._start(int(self.url.rpartition(":")[2])), self._loop).result()

    def add(self, name, handler=echo):
        """Serve `handler`, in place of any earlier one of that name, and return its endpoint."""
        self._handlers[name] = handler
        return f"{self.url}/{name}"

    def calls(self, name):
        """Every call so far, in order of arrival, those still in flight included."""
        return list(self._calls[name])

    async def _start(self, port=0):
        app = web.Application(client_max_size=64 * 1024 * 1024)
        app.router.add_post("/{name}/invoke", self._invoke)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _invoke(self, request):
        name = request.match_info["name"]
        handler = self._handlers[name]
        call = Call(json.loads(await request.read()), request.headers, request)
        self._calls[name].append(call)
        try:
            if inspect.iscoroutinefunction(handler):
                reply = await handler(call)
            else:
                reply = await self._loop.run_in_executor(self._threads, handler, call)
        except asyncio.CancelledError:
            call.aborted = True
            raise
        finally:
            call.finished = True
        return reply if isinstance(reply, web.StreamResponse) else web.json_response(reply)
