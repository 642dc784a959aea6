"""The receiver of a campaign's webhooks. It keeps every request, and turns some away the first time."""

import random
from collections import defaultdict
from typing import NamedTuple

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.webhooks import new_secret

NAMESPACES = ("south", "capped", "mesh")


class Request(NamedTuple):
    id: str
    body: dict
    is_signed: bool
    was_accepted: bool


class Receiver:
    """`requests` is by the run that each is about. `webhook` is its entry for a registry's spec."""

    def __init__(self, agents, agents_url, secrets_dir):
        self.requests, self._secret = defaultdict(list), new_secret()
        for namespace in NAMESPACES:
            (secrets_dir / namespace).mkdir()
            (secrets_dir / namespace / "hooks").write_text(self._secret)
        agents.add("hooks", self._receive)
        self.webhook = {"url": f"{agents_url}/hooks/invoke", "secretRef": "hooks"}

    async def _receive(self, call):
        try:
            is_signed = bool(Webhook(self._secret).verify(await call.request.read(), dict(call.headers)))
        except WebhookVerificationError:
            is_signed = False
        id, earlier = call.headers["webhook-id"], self.requests[call.body["data"]["id"]]
        accepts = any(each.id == id for each in earlier) or random.Random(id).random() > 0.1
        earlier.append(Request(id, call.body, is_signed, accepts))
        return web.Response(status=204 if accepts else 500)
