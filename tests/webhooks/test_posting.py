import asyncio

from apps.agents import http
from apps.webhooks import posting
from ctxmesh import dialing


def test_a_request_that_meets_the_workers_stop_is_no_fault_of_the_platform(agents, monkeypatch, caplog):
    async def post_too_late():
        await (session := dialing.session([])).close()
        monkeypatch.setattr(http, "session", lambda: session)
        return await posting._post(f"{agents.add('app')}/invoke", {"webhook-id": "msg_1"}, b"{}")

    assert asyncio.run(post_too_late()) == posting.Failure("The worker stopped before it had sent this.")
    assert caplog.records == []
