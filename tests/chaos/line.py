"""A client of the API that keeps trying through outages, as one with an Idempotency-Key safely can."""

import asyncio
import json
from contextlib import suppress
from urllib.parse import urlencode

import aiohttp

PAUSE = 0.25


class Unexpected(Exception):
    """The API gave an answer that no outage excuses, such as a 500."""


class Line:
    def __init__(self, url, token):
        self._url, self._headers = url, {"Authorization": f"Bearer {token}"}

    async def __aenter__(self):
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(sock_connect=10)
        self._session = aiohttp.ClientSession(self._url, headers=self._headers, connector=connector, timeout=timeout)
        return self

    async def __aexit__(self, *_):
        await self._session.close()

    async def get(self, path):
        return await self._request("GET", path)

    async def post(self, path, body=None, key=None, tolerate=()):
        return await self._request("POST", path, tolerate, json=body, headers={"Idempotency-Key": key} if key else {})

    async def list(self, path, **query):
        results, following = [], f"{path}?{urlencode({**query, 'limit': 1000})}"
        while following:
            page = await self.get(following.removeprefix(self._url))
            results, following = results + page["results"], page["next"]
        return results

    async def events(self, path):
        """The live stream, resumed after every break. The caller decides when it is over."""
        last = 0
        while True:
            headers = {"Accept": "text/event-stream", "Last-Event-ID": str(last)}
            with suppress(aiohttp.ClientError):
                async with self._session.get(path, headers=headers) as response:
                    if response.status not in (200, 503):
                        raise Unexpected(f"GET {path} answered {response.status}: {await response.text()}")
                    async for text in response.content:
                        if text.startswith(b"data:") and text.endswith(b"\n"):
                            event = json.loads(text[5:])
                            if event["type"] != "delta":  # live text is not stored, and has no seq
                                last = event["seq"]
                                yield event
            await asyncio.sleep(PAUSE)

    async def _request(self, method, path, tolerate=(), **options):
        while True:
            with suppress(aiohttp.ClientError):
                async with self._session.request(method, path, **options) as response:
                    if response.ok or response.status in tolerate:
                        return await response.json()
                    if response.status != 503:
                        raise Unexpected(f"{method} {path} answered {response.status}: {await response.text()}")
            await asyncio.sleep(PAUSE)
