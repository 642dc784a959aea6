import asyncio

import aiohttp
import pytest
from django.conf import settings

from ctxmesh import dialing
from ctxmesh.outbound import DeniedAddress, check_address, parse_networks

DEFAULT = parse_networks(settings.DENIED_NETWORKS)


@pytest.mark.parametrize(
    "host", ["169.254.7.7", "fe80::1", "fe80::1%eth0", "::ffff:169.254.7.7", "::ffff:a9fe:707", "64:ff9b::a9fe:707"]
)
def test_link_local_addresses_are_denied_by_default_in_any_form(host):
    with pytest.raises(DeniedAddress, match="denied network"):
        check_address(host, DEFAULT)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "10.0.0.1", "169.255.0.0", "2001:db8::1"])
def test_an_address_is_denied_only_by_a_network_that_holds_it(host):
    check_address(host, DEFAULT)
    with pytest.raises(DeniedAddress):
        check_address(host, parse_networks(f" {host} ,"))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "::ffff:0.0.0.0", "127.1", "2130706433", "0x7f.0.0.1"])
def test_other_ways_to_write_this_machine_do_not_pass(host):
    with pytest.raises(DeniedAddress):
        check_address(host, parse_networks("127.0.0.0/8,::1"))


def test_the_rule_meets_the_address_behind_a_name(agents):
    url = dialing.invoke_url(agents.add("echo").replace("127.0.0.1", "localhost"))

    async def call(networks):
        async with dialing.session(parse_networks(networks)) as session, session.post(url, json={"input": 1}) as reply:
            return await reply.json()

    with pytest.raises(aiohttp.ClientConnectorError) as caught:
        asyncio.run(call("127.0.0.0/8,::1"))
    assert "denied network" in str(caught.value.os_error)
    assert agents.calls("echo") == []
    assert asyncio.run(call("::1")) == {"output": 1}
