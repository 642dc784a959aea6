"""A receiver of webhooks, which checks each signature with the library that an application would use."""

import asyncio
import base64
import secrets

from aiohttp import web
from standardwebhooks import Webhook

from tests.support.waiting import eventually


def new_secret():
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


class Receiver:
    """It answers with `status`, or never if that is None. `webhook` is its entry for a registry's spec."""

    def __init__(self, stage, name="app", status=204, headers=None, **webhook):
        self.status, self.headers, self.secret = status, headers, new_secret()
        self.secret_file = stage.platform.secrets_dir / stage.namespace / name
        self.secret_file.parent.mkdir(exist_ok=True)
        self.secret_file.write_text(f"{self.secret}\n")
        self.webhook = {"url": f"{stage.agents.add(name, self._receive)}/invoke", "secretRef": name, **webhook}
        self._verified = []

    def requests(self, at_least=0):
        """Return each `Call` whose signature was right."""
        eventually(lambda: len(self._verified) >= at_least)
        return list(self._verified)

    def events(self, at_least=0):
        return [call.body for call in self.requests(at_least)]

    async def _receive(self, call):
        Webhook(self.secret).verify(await call.request.read(), dict(call.headers))
        status = self.status
        self._verified.append(call)
        if status is None:
            await asyncio.Event().wait()
        return web.Response(status=status, headers=self.headers)
