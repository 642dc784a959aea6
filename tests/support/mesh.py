"""Real launcher processes beside scripted agents."""

from dataclasses import dataclass

import httpx
import jwt

from apps.devtools.stack import services
from apps.devtools.stack.ports import HOST, free_port
from apps.devtools.stack.processes import Process
from tests.support.platform import unconfigured_environment

HTTP = httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits(keepalive_expiry=1))


@dataclass
class Launcher:
    """It has none of the platform's settings."""

    process: Process
    url: str
    outbound: str

    @classmethod
    def start(cls, agent_id, upstream, platform_url, directory, *options, listen=None):
        listen, outbound = listen or f"{HOST}:{free_port()}", f"{HOST}:{free_port()}"
        arguments = ["--agent", agent_id, "--upstream", upstream, "--listen", listen, "--outbound", outbound]
        command = [*services.CTXMESH, "launcher", *arguments, "--platform", platform_url, *options]
        log = directory / f"launcher-{agent_id.replace('/', '-')}.log"
        process = Process(f"The launcher of {agent_id}", command, log, env=unconfigured_environment())
        return cls(process, f"http://{HOST}:{listen.rpartition(':')[2]}", f"http://{outbound}")

    def status(self, path):
        try:
            return HTTP.get(self.url + path).status_code
        except httpx.TransportError:
            return None

    def wait(self, path="/readyz"):
        self.process.wait_until(lambda: self.status(path) == 200)
        return self

    def hop(self, call, target, payload="hello", *, mode=None, headers=None, content=None):
        """As an agent does, during `call`."""
        return HTTP.post(
            f"{self.outbound}/a2a/{target}",
            params={"mode": mode} if mode else None,
            headers={"Authorization": call.headers["Authorization"], **(headers or {})},
            **({"json": payload} if content is None else {"content": content}),
        )


def claims(token):
    return jwt.decode(token.removeprefix("Bearer "), options={"verify_signature": False})


def refusal(response):
    return response.status_code, response.json()["error"]["code"]
