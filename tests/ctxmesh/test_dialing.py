import asyncio
import ctypes
import socket
import struct
import sys

import pytest
from yarl import URL

from ctxmesh import dialing

SO_ATTACH_FILTER = 26
KEEP_NOTHING = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # the BPF program `ret #0`


@pytest.mark.skipif(sys.platform != "linux", reason="It takes Linux's socket filters to make a host vanish.")
@pytest.mark.parametrize("vanishes", [True, False])
def test_a_call_outlasts_a_quiet_agent_but_not_a_host_that_has_vanished(vanishes, monkeypatch):
    for name in ("KEEPALIVE_IDLE_SECONDS", "KEEPALIVE_INTERVAL_SECONDS", "KEEPALIVE_PROBES"):
        monkeypatch.setattr(dialing, name, 1)

    async def agent(reader, writer):
        await reader.readuntil(b"{}")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n")
        if vanishes:  # its kernel no longer sees a packet of this connection
            program = struct.pack("HP", 1, ctypes.addressof(KEEP_NOTHING))
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)
        else:
            await asyncio.sleep(2.5)
            writer.write(b"ok")
        await reader.read()

    async def call():
        async with await asyncio.start_server(agent, "127.0.0.1") as server, dialing.session([]) as session:
            url = URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            async with asyncio.timeout(30):
                return await dialing.post(session, "echo", url, {}, b"{}")

    if vanishes:
        with pytest.raises(dialing.NoReply) as raised:
            asyncio.run(call())
        assert raised.value.is_transient
    else:
        assert asyncio.run(call()).content == b"ok"
