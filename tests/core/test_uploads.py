"""Bodies that are large, slow or from nobody."""

import asyncio
import json
import socket
from contextlib import AsyncExitStack, closing
from functools import partial
from urllib.parse import urlsplit

import pytest
import uvicorn
from django.test import RequestFactory
from starlette.responses import PlainTextResponse
from uvicorn.server import ServerState

from apps.accounts import authentication, keys, tokens, users
from apps.core import protocol, uploads
from ctxmesh.errors import Refusal

CHUNK = b"x" * (uploads.MAX_ANONYMOUS_BYTES + 1)


def answer_to(platform, sent):
    """What the API says to an unfinished request."""
    url = urlsplit(platform.url)
    with socket.create_connection((url.hostname, url.port), timeout=30) as link:
        link.sendall(sent)
        return link.recv(4096)


@pytest.mark.parametrize("path", ["/api/runs", "/api/mesh/hops", "/admin/login/", "/a2a/shop/teams/crew"])
@pytest.mark.parametrize("header", ["", "Authorization: Bearer wrong\r\n", "Authorization: Bearer a.b.c\r\n"])
def test_a_strangers_large_body_is_refused_before_it_is_whole(platform, path, header):
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\n{header}Content-Length: 4000000\r\n\r\n"
    assert answer_to(platform, head.encode() + CHUNK).startswith(b"HTTP/1.1 401")


def test_headers_that_never_end_are_refused(platform):
    head = b"GET /api/runs HTTP/1.1\r\nHost: x\r\nX-Long: ".ljust(protocol.MAX_HEAD_BYTES + 1, b"x")
    assert answer_to(platform, head).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("has_asked", [False, True], ids=["from the start", "after a request and a blank line"])
def test_a_connection_that_stays_silent_is_closed(monkeypatch, has_asked):
    async def read_until_closed():
        config, state = uvicorn.Config(PlainTextResponse("Hello"), log_config=None), ServerState()
        connect = partial(protocol.BoundedHttpProtocol, config, state, {})
        async with await asyncio.get_running_loop().create_server(connect, "127.0.0.1") as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            if has_asked:
                writer.write(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
                await reader.readuntil(b"Hello")
                writer.write(b"\r\n")
            with closing(writer):
                return await asyncio.wait_for(reader.read(), 30)

    monkeypatch.setattr(protocol, "MAX_HEAD_SECONDS", 0.5)
    assert asyncio.run(read_until_closed()) == b""


@pytest.mark.parametrize("body", [b"{}", CHUNK * 20], ids=["small", "large"])
def test_a_content_type_that_cannot_be_decoded_is_refused(platform, body):
    response = platform.api.post("/api/runs", content=body, headers={"Content-Type": "text/plain; a*=bad'en'%41"})
    assert (response.status_code, response.json()["error"]["code"]) == (400, "bad_request")


def test_a_large_body_in_many_chunks_arrives_whole(stage):
    body = json.dumps({"namespace": stage.namespace, "agent": "echo", "input": "x" * 500_000}).encode()
    chunks = (body[at : at + 10_000] for at in range(0, len(body), 10_000))
    assert stage.api.post("/api/runs", content=chunks).json()["input"] == "x" * 500_000


def test_an_api_token_a_run_token_and_a_login_each_name_their_sender(db, client):
    token, user = tokens.issue("ann"), users.find("ann")
    run_token = keys.sign({"aud": "shop/billing", "exp": 2**40})
    client.force_login(user)
    browser = RequestFactory()
    browser.cookies = client.cookies
    requests = [
        *(RequestFactory().post("/api/x", headers={"Authorization": f"Bearer {each}"}) for each in (token, run_token)),
        browser.post("/admin/x"),
    ]
    assert list(map(authentication.uploader, requests)) == [f"user {user.pk}", "namespace shop", f"user {user.pk}"]


class Upload:
    """A client that sends these chunks, and then stalls unless it has finished."""

    def __init__(self, reader, sender, chunks, finishes=False):
        self.chunks, self.finishes = list(chunks), finishes
        self.task = asyncio.create_task(self._send(reader, sender))

    async def _send(self, reader, sender):
        async with AsyncExitStack() as holding:
            return await reader.read({"sender": sender}, self._receive, holding)

    async def _receive(self):
        if not self.chunks:
            await asyncio.Future()
        body = self.chunks.pop(0)
        return {"type": "http.request", "body": body, "more_body": bool(self.chunks) or not self.finishes}


@pytest.fixture
def reader(monkeypatch):
    async def at_once(function):
        return function()

    def sender_of(scope):
        if scope["sender"] is None:
            raise Refusal(401, "unauthenticated", "")
        return scope["sender"]

    monkeypatch.setattr(uploads.connections, "off_loop", at_once)
    monkeypatch.setattr(uploads, "_sender_of", sender_of)
    return uploads.Uploads()


@pytest.mark.parametrize("chunks", [[], [b"x"], [CHUNK, CHUNK]])
def test_a_body_that_stalls_gets_408(reader, monkeypatch, chunks):
    async def scenario():
        await Upload(reader, "ann", chunks).task

    monkeypatch.setattr(uploads, "MAX_UPLOAD_SECONDS", 0.01)
    with pytest.raises(Refusal) as refused:
        asyncio.run(scenario())
    assert (refused.value.status, refused.value.code) == (408, "request_timeout")


def test_only_so_many_large_bodies_are_read_and_one_sender_leaves_room_for_others(reader):
    async def scenario():
        stalled = [Upload(reader, "ann", [CHUNK, CHUNK]) for _ in range(uploads.MAX_QUEUED_PER_SENDER + 1)]
        assert await Upload(reader, "bob", [CHUNK, CHUNK], finishes=True).task == CHUNK * 2
        assert sum(not each.chunks for each in stalled) == uploads.MAX_UPLOADS_PER_SENDER
        assert stalled[-1].task.exception().status == 429
        stalled += [Upload(reader, f"user {n}", [CHUNK, CHUNK]) for n in range(100)]
        assert await Upload(reader, "bob", [b"sm", b"all"], finishes=True).task == b"small"
        assert sum(not each.chunks for each in stalled) == uploads.MAX_UPLOADS

    asyncio.run(scenario())


def test_strangers_small_bodies_are_bounded_and_shut_out_no_user(reader):
    async def scenario():
        stalled = [Upload(reader, None, [b"x"]) for _ in range(uploads.MAX_ANONYMOUS_UPLOADS + 10)]
        assert await Upload(reader, "ann", [b"sm", b"all"], finishes=True).task == b"small"
        assert [each.task.exception().status for each in stalled if each.task.done()] == [401] * 10

    asyncio.run(scenario())
