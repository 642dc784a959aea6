"""Calls through CTXMESH_OUTBOUND_PROXY, which is a real proxy on the loopback network."""

import asyncio
import socket
import ssl
import traceback

import aiohttp
import pytest
from aiohttp import web

from apps.devtools.stack.ports import HOST, free_port
from ctxmesh import dialing
from ctxmesh.outbound import DeniedAddress, Proxy, parse_networks
from tests.support.forwarder import Forwarder, credentials
from tests.support.servers import certificate


@pytest.fixture
def proxy(monkeypatch):
    with Forwarder() as proxy:
        monkeypatch.setenv("CTXMESH_OUTBOUND_PROXY", proxy.url())
        yield proxy


@pytest.fixture(params=["http", "https"])
def call(request, tmp_path):
    """Calls a server that answers with the names of the headers that it got."""
    cert, key = certificate(tmp_path, "localhost")
    serving, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cafile=cert)
    serving.load_cert_chain(cert, key)
    trusting.check_hostname = False

    async def answer(request):
        return web.json_response(list(request.headers))

    async def call(host="localhost", denied="", **options):
        await (runner := web.ServerRunner(web.Server(answer))).setup()
        await web.TCPSite(runner, HOST, 0, ssl_context=serving if request.param == "https" else None).start()
        url = f"{request.param}://{host}:{runner.addresses[0][1]}/"
        try:
            async with dialing.session(parse_networks(denied), **options) as session:
                return await (await session.post(url, ssl=trusting)).json()
        finally:
            await runner.cleanup()

    return lambda *arguments, **options: asyncio.run(call(*arguments, **options))


def test_a_call_goes_through_the_proxy_and_its_target_sees_no_password(proxy, call):
    assert "Proxy-Authorization" not in call()
    [(_, target)] = proxy.asked
    assert "localhost:" in target


def test_a_name_that_only_the_proxy_can_resolve_is_left_to_it(proxy, call, monkeypatch):
    def without_dns(host, port, family=0, type=0, proto=0, flags=0, resolve=socket.getaddrinfo):
        return resolve(host, port, family, type, proto, flags | socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", without_dns)
    assert call("model.test", denied="127.0.0.2")
    assert len(proxy.asked) == 1


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "127.0.0.1.", "0x7f.0.0.1", "[::ffff:127.0.0.1]"])
def test_a_denied_target_is_denied_through_the_proxy_too(proxy, call, host):
    with pytest.raises(aiohttp.ClientConnectorError) as caught:
        call(host, denied="127.0.0.1")
    assert (type(caught.value.os_error), proxy.asked) == (DeniedAddress, [])


def test_the_proxy_itself_may_stand_in_a_denied_network(call, monkeypatch):
    with Forwarder("127.0.0.2") as proxy:
        monkeypatch.setenv("CTXMESH_OUTBOUND_PROXY", proxy.url())
        assert call(denied="127.0.0.2")


@pytest.mark.parametrize("exceptions", ["example.test, LocalHost", "127.0.0.0/8,::1"])
def test_an_exception_is_dialled_directly_and_still_under_the_policy(proxy, call, monkeypatch, exceptions):
    monkeypatch.setenv("CTXMESH_OUTBOUND_NO_PROXY", exceptions)
    assert call()
    with pytest.raises(aiohttp.ClientConnectorError) as caught:
        call(denied="127.0.0.1,::1")
    assert ("denied network" in str(caught.value.os_error), proxy.asked) == (True, [])


def test_a_direct_session_uses_no_proxy(proxy, call):
    assert call(direct=True)
    assert proxy.asked == []


@pytest.mark.parametrize("exception", ["shop.svc", ".shop.svc", "*.shop.svc"])
def test_an_excepted_domain_covers_itself_and_the_names_below_it(exception):
    proxy = Proxy.parse("http://proxy.test:3128", exception)
    hosts = ["shop.svc", "a.shop.svc.", "workshop.svc", "shop.svc.test"]
    assert [proxy.skips_name(host) for host in hosts] == [True, True, False, False]


@pytest.mark.parametrize("problem", ["answered 407", "cannot be reached"])
def test_a_failure_of_the_proxy_names_it_and_not_its_password(proxy, call, monkeypatch, problem):
    url = proxy.url("mistyped")
    if problem == "cannot be reached":
        url = url.replace(f":{proxy.server_port}", f":{free_port()}")
    monkeypatch.setenv("CTXMESH_OUTBOUND_PROXY", url)
    with pytest.raises(aiohttp.ClientConnectorError) as caught:
        call()
    assert f"the proxy http://{url.rpartition('@')[2]} {problem}" in str(caught.value.os_error)
    shown = f"{caught.value!r} {Proxy.from_environment()!r} {traceback.format_exception(caught.value)}"
    assert (url in shown, "ann:" in shown, credentials("mistyped") in shown) == (False, False, False)


@pytest.mark.parametrize(
    ("url", "exceptions"),
    [
        ("ann:hunter2@proxy.test:3128", ""),
        ("socks5://ann:hunter2@proxy.test", ""),
        ("http://ann:hunter2#@proxy.test", ""),
        ("http://ann:12/hunter2@proxy.test", ""),
        ("http://ann:hunter2@proxy.test", "10.0.0.0/88"),
    ],
)
def test_a_mistyped_setting_is_refused_without_the_password(url, exceptions):
    with pytest.raises(ValueError, match="CTXMESH_OUTBOUND_") as caught:
        Proxy.parse(url, exceptions)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
