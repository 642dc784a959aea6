"""A real launcher, called directly. A stand-in publishes a key that the test holds, so it can sign any envelope."""

import asyncio
import hashlib
import json
import secrets
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import jwt
import psutil
import pytest
from aiohttp import test_utils, web
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from apps.devtools.stack.asgi import served
from apps.devtools.stack.ports import free_port
from ctxmesh import dialing, limits
from ctxmesh.cli.commands.launcher import command
from ctxmesh.launcher.outbound import Outbound
from tests.support.agents import Agents, echo, hang
from tests.support.mesh import HTTP, Launcher, refusal
from tests.support.platform import cli
from tests.support.waiting import eventually

BODY = b'{"input": "hello", "run": {"id": "1"}}'
CALLEE = {"id": "shop/callee", "registry": "shop/main", "role": "worker"}


class Signer:
    def __init__(self):
        self.is_up = True
        self.rotate()

    def rotate(self):
        self.kid, self.key = secrets.token_hex(4), ec.generate_private_key(ec.SECP256R1())

    def key_set(self, request):
        jwk = {**ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True), "kid": self.kid, "alg": "ES256"}
        return JSONResponse({"keys": [jwk]}, 200 if self.is_up else 503)

    def sign(self, body=BODY, typ="a2a-envelope+jwt", algorithm="ES256", **changes):
        claims = {
            "traceId": "1" * 32,
            "registryId": "shop/main",
            "conversationId": None,
            "messageId": "m",
            "senderAgentId": "shop/caller",
            "receiverAgentId": "shop/callee",
            "role": "worker",
            "depth": 1,
            "path": ["shop/caller"],
            "budgetRemaining": 1,
            "receiver": CALLEE,
            "digest": hashlib.sha256(body).hexdigest(),
            "length": len(body),
            "exp": int(time.time()) + 600,
            **changes,
        }
        return jwt.encode(claims, self.key if algorithm == "ES256" else None, algorithm, {"kid": self.kid, "typ": typ})


class Rig:
    def __init__(self, signer, agents, launcher):
        self.signer, self.agents, self.launcher = signer, agents, launcher

    def invoke(self, envelope, body=BODY, **headers):
        headers |= {"X-A2A-Envelope": envelope} if envelope else {}
        return HTTP.post(f"{self.launcher.url}/invoke", content=body, headers=headers)

    def calls(self):
        return self.agents.calls("callee")


@contextmanager
def rigged(directory, *options, is_up=True, listen=None):
    signer = Signer()
    signer.is_up = is_up
    with Agents() as agents, served(Starlette(routes=[Route("/.well-known/jwks.json", signer.key_set)])) as url:
        launcher = Launcher.start("shop/callee", agents.add("callee"), url, directory, *options, listen=listen)
        try:
            yield Rig(signer, agents, launcher.wait("/readyz" if is_up else "/healthz"))
            assert "Traceback" not in launcher.process.output()
        finally:
            launcher.process.kill()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with rigged(tmp_path_factory.mktemp("launcher")) as rig:
        yield rig


def test_a_good_call_arrives_with_the_protocols_headers_alone(rig):
    sent = {"Authorization": "Bearer t", "Idempotency-Key": "k", "traceparent": "p", "tracestate": "s"}
    claimed = {"X-Conversation-Id": "claimed", "Cookie": "a=b"}
    response = rig.invoke(rig.signer.sign(conversationId="signed", addedLater=1), **sent, **claimed)

    assert response.json() == {"output": "hello"}
    headers = rig.calls()[-1].headers
    assert {name: headers[name] for name in sent} == sent
    assert (headers["X-Conversation-Id"], headers.get("Cookie")) == ("signed", None)


def altered(signer):
    head, _, signature = signer.sign().split(".")
    return ".".join([head, signer.sign(role="orchestrator").split(".")[1], signature])


def by_another_key(signer):
    stranger = Signer()
    stranger.kid = signer.kid
    return stranger.sign()


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda signer: None, id="missing"),
        pytest.param(lambda signer: b"\xff.\xfe.", id="not text"),
        pytest.param(lambda signer: "a.b.c", id="not a token"),
        pytest.param(altered, id="altered"),
        pytest.param(by_another_key, id="signed by another key"),
        pytest.param(lambda signer: Signer().sign(), id="names an unknown key"),
        pytest.param(lambda signer: signer.sign(algorithm="none"), id="unsigned"),
        pytest.param(lambda signer: signer.sign(typ="JWT"), id="a run token"),
        pytest.param(lambda signer: signer.sign(exp=int(time.time()) - 1), id="expired"),
        pytest.param(lambda signer: signer.sign(receiver=None), id="without its rules"),
        pytest.param(lambda signer: signer.sign(b"{}"), id="for another body"),
        pytest.param(lambda signer: signer.sign(receiverAgentId="shop/other"), id="for another agent"),
        pytest.param(lambda signer: signer.sign(receiverAgentId="bank/callee"), id="for another namespace"),
    ],
)
def test_a_bad_envelope_never_reaches_the_agent(rig, make):
    before = rig.calls()
    assert refusal(rig.invoke(make(rig.signer))) == (401, "invalid_envelope")
    assert rig.calls() == before


@pytest.mark.parametrize("synchronous", [True, False], ids=["a hop", "the platform's own call"])
@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"registryId": "shop/other"}, "cross_registry_denied"),
        ({"registryId": "bank/main"}, "cross_registry_denied"),
        ({"role": "undeclared"}, "role_denied"),
        ({"receiver": {**CALLEE, "rolePolicy": {"orchestrator": ["worker"]}}}, "role_denied"),
        ({"receiver": {**CALLEE, "allowedCallers": ["friend"]}}, "caller_not_allowed"),
    ],
)
def test_the_callee_makes_the_three_checks_itself(rig, changes, code, synchronous):
    before = rig.calls()
    assert refusal(rig.invoke(rig.signer.sign(**changes, synchronous=synchronous))) == (403, code)
    assert rig.calls() == before


def sends(raw):
    """An agent that writes these bytes in place of a reply, and hangs up."""

    async def handler(call):
        call.request.transport.write(raw)
        call.request.transport.close()
        await hang(call)

    return handler


@pytest.mark.parametrize(
    ("handler", "status"),
    [
        pytest.param(sends(b""), 502, id="closed at once"),
        pytest.param(sends(b"HTTP/1.1 200 OK\r\nContent-Le"), 502, id="closed in the head"),
        pytest.param(sends(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"), 502, id="closed in the body"),
        pytest.param(sends(b"Hello\r\n\r\n"), 500, id="not HTTP"),
        pytest.param(lambda call: web.Response(text="plain", headers={"Content-Encoding": "gzip"}), 500, id="not gzip"),
        pytest.param(lambda call: {"output": "x" * limits.PAYLOAD_BYTES}, 500, id="too large"),
    ],
)
def test_only_a_fault_of_its_agent_that_may_pass_is_a_502(rig, request, handler, status):
    request.addfinalizer(lambda: rig.agents.add("callee", echo))
    rig.agents.add("callee", handler)
    assert refusal(rig.invoke(rig.signer.sign())) == (status, "upstream_failure")


@pytest.mark.parametrize("status", [200, 429, 500, 503, 504])
def test_a_whole_reply_is_passed_on_as_it_is(rig, request, status):
    request.addfinalizer(lambda: rig.agents.add("callee", echo))
    rig.agents.add("callee", lambda call: web.Response(status=status, text="<html>", headers={"Retry-After": "7"}))
    response = rig.invoke(rig.signer.sign(synchronous=True))
    assert (response.status_code, response.text, response.headers["Retry-After"]) == (status, "<html>", "7")


def test_a_body_is_capped_unless_the_platform_signed_one_that_large(rig):
    large = json.dumps({"input": 1, "history": "x" * limits.PAYLOAD_BYTES}).encode()
    assert refusal(rig.invoke(rig.signer.sign(), large)) == (413, "too_large")
    assert rig.invoke(rig.signer.sign(large), large).json() == {"output": 1}


def test_neither_port_does_the_others_job(rig):
    assert refusal(HTTP.post(f"{rig.launcher.url}/a2a/peer")) == (404, "not_found")
    assert refusal(HTTP.post(f"{rig.launcher.outbound}/invoke")) == (404, "not_found")
    assert refusal(HTTP.get(f"{rig.launcher.url}/invoke")) == (405, "method_not_allowed")


def test_a_hop_fails_closed_when_the_platform_does_not_answer(rig):
    assert refusal(HTTP.post(f"{rig.launcher.outbound}/a2a/peer", json=1)) == (503, "unavailable")


def test_a_hop_that_the_platform_drops_is_asked_for_again_as_the_same_hop():
    replies = [b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n\n", b"", b"HTTP/1.1 502 Bad Gateway\r\n\r\n"]
    asked = []

    async def platform(request):
        asked.append((request.query["nonce"], await request.read()))
        if not replies:
            return web.json_response({"status": 502, "body": {"error": {}}, "retryAfter": 7})
        request.transport.write(replies.pop(0))
        request.transport.close()
        return web.Response()

    def application(routes):
        app = web.Application()
        app.add_routes(routes)
        return test_utils.TestServer(app)

    async def hop():
        async with application([web.post("/api/mesh/hops", platform)]) as api, dialing.session([]) as session:
            outbound = Outbound("shop/a", str(api.make_url("")), session)
            async with test_utils.TestClient(application(outbound.routes())) as agent:
                response = await agent.post("/a2a/peer", json=1)
                return response.status, await response.json(), response.headers["Retry-After"]

    assert asyncio.run(hop()) == (502, {"error": {}}, "7")
    assert asked == [(asked[0][0], b"1")] * 4


def test_a_new_key_is_picked_up_and_a_withdrawn_one_dropped(rig):
    old = rig.signer.sign()
    rig.signer.rotate()
    assert rig.invoke(rig.signer.sign()).status_code == 200
    assert refusal(rig.invoke(old)) == (401, "invalid_envelope")


def test_it_loads_no_part_of_the_server(rig):
    loaded = " ".join(each.path for each in psutil.Process(rig.launcher.process.pid).memory_maps())
    assert ("aiohttp" in loaded, "psycopg" in loaded) == (True, False)
    profile = cli("launcher", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert ("aiohttp" in profile, "django" in profile) == (True, False)


def test_it_fails_closed_until_it_has_the_keys_and_gives_up_on_calls_that_outlast_its_grace(tmp_path):
    with rigged(tmp_path, "--grace", "0.2", is_up=False) as rig, ThreadPoolExecutor() as pool:
        assert rig.launcher.status("/readyz") == 503
        assert refusal(rig.invoke(rig.signer.sign())) == (503, "unavailable")
        assert rig.calls() == []

        rig.signer.is_up = True
        rig.launcher.wait()
        rig.signer.is_up = False
        assert rig.invoke(rig.signer.sign()).status_code == 200

        rig.agents.add("callee", hang)
        pool.submit(rig.invoke, rig.signer.sign())
        eventually(lambda: len(rig.calls()) == 2)
        assert rig.launcher.process.stop() == 0


def test_it_listens_on_every_family_and_drains_a_call_whose_body_is_still_arriving(tmp_path):
    hosts = ["127.0.0.1", "::1"] if has_ipv6_loopback() else ["127.0.0.1"]
    port = free_port()
    with rigged(tmp_path, listen=f":{port}") as rig:
        with closing(HTTPConnection(hosts[-1], port)) as slow, closing(HTTPConnection(hosts[0], port)) as kept:

            def readiness():
                kept.request("GET", "/readyz")
                with kept.getresponse() as response:
                    response.read()
                    return response.status

            headers = {"X-A2A-Envelope": rig.signer.sign(), "Content-Length": str(len(BODY)), "Expect": "100-continue"}
            slow.request("POST", "/invoke", headers=headers)
            assert slow.sock.recv(100).startswith(b"HTTP/1.1 100")
            assert readiness() == 200

            rig.launcher.process.send_signal(signal.SIGTERM)
            eventually(lambda: readiness() == 503)
            slow.send(BODY)
            assert json.load(slow.getresponse()) == {"output": "hello"}
        assert rig.launcher.process.wait(60) == 0


def has_ipv6_loopback():
    return any(each.address == "::1" for addresses in psutil.net_if_addrs().values() for each in addresses)


@pytest.mark.parametrize(
    ("listen", "host"), [(":80", ""), ("[::]:80", ""), ("[::1]:80", "::1"), ("0.0.0.0:80", "0.0.0.0")]
)
def test_by_default_the_drain_has_no_limit_and_a_wildcard_is_every_family(listen, host):
    arguments = ["--agent", "shop/a", "--upstream", "http://127.0.0.1:1", "--listen", listen]
    options = command.make_context("launcher", arguments).params
    assert (options["listen"], options["grace"]) == ((host, 80), None)


def test_on_sigterm_a_call_in_flight_finishes_and_can_still_hop(platform, new_mesh):
    mesh, go_on = new_mesh(platform, "a"), threading.Event()
    launcher = mesh.launchers["a"]
    mesh.agent("peer")
    mesh.agent("a", lambda call: go_on.wait(60) and mesh.hop(call, "peer").json())
    run = mesh.sdk.start_agent("a", "go")
    eventually(lambda: mesh.calls("a"))

    launcher.process.send_signal(signal.SIGTERM)
    eventually(lambda: launcher.status("/readyz") is None)
    go_on.set()
    assert mesh.sdk.wait(run.id, 60).result() == "hello"
    assert launcher.process.wait(60) == 0


def test_a_mistake_on_the_command_line_is_explained(rig):
    taken = rig.launcher.url.removeprefix("http://")
    rest = ["--upstream", rig.agents.url, "--platform", rig.agents.url, "--listen", taken, "--outbound", taken]
    assert "should be NAMESPACE/NAME" in cli("launcher", "--agent", "callee", *rest).stderr
    busy = cli("launcher", "--agent", "shop/callee", *rest)
    assert (busy.returncode, "already in use" in busy.stderr, "Traceback" in busy.stderr) == (1, True, False)
