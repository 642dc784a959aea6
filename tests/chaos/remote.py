"""Some of the scripted agents as A2A servers. Their tasks outlast a restart, and a repeated message gets its task."""

import json
import time
from dataclasses import dataclass, field
from math import inf

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from tests.support import manifests

NAMESPACE = "south"
AGENTS = ("slow", "flaky", "stuck")


def deployments(url):
    return [manifests.agent(name, f"{url}/{name}", protocol="a2a", timeoutSeconds=3600) for name in AGENTS]


@dataclass
class Task:
    """Times are Unix times."""

    run_id: str
    reply: dict | None
    ends_at: float
    sends: int = 0
    polls: int = 0
    cancelled_at: list[float] = field(default_factory=list)


class Remote:
    """An ASGI application, with each agent at `/NAME`. `tasks` is by the `messageId` that began each."""

    def __init__(self, script):
        self.tasks, self._script = {}, script

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        request, agent = Request(scope, receive), scope["path"].split("/")[1]
        if request.method == "GET":
            answer = _card(agent, f"{request.base_url}{agent}")
        else:
            try:
                call = json.loads(await request.body(), parse_float=lambda text: int(float(text)))
            except ClientDisconnect:
                return
            answer = {"jsonrpc": "2.0", "id": call["id"], "result": self._result(agent, call["method"], call["params"])}
        await JSONResponse(answer)(scope, receive, send)

    def _result(self, agent, method, params):
        match method:
            case "SendMessage":
                return {"task": self._shown(self._begin(agent, params["message"], params["metadata"]["ctxmesh"]))}
            case "GetTask":
                self.tasks[params["id"]].polls += 1
            case "CancelTask":
                self.tasks[params["id"]].cancelled_at.append(time.time())
        return self._shown(params["id"])

    def _begin(self, agent, message, metadata):
        if (id := message["messageId"]) not in self.tasks:
            body = {**metadata, "input": message["parts"][0]["data"]}
            reply = self._script.deliver(agent, body, id, 0)
            ends_at = time.time() + body["input"]["n"] % 4 * 0.1 if reply else inf
            self.tasks[id] = Task(body["run"]["id"], reply, ends_at)
        self.tasks[id].sends += 1
        return id

    def _shown(self, id):
        task, artifacts = self.tasks[id], []
        if time.time() < task.ends_at:
            state = "CANCELED" if task.cancelled_at else "WORKING"
        elif "error" in task.reply:
            state = "FAILED"
        else:
            state, artifacts = "COMPLETED", [{"artifactId": "output", "parts": [{"data": task.reply["output"]}]}]
        return {"id": id, "contextId": id, "status": {"state": f"TASK_STATE_{state}"}, "artifacts": artifacts}


def _card(agent, url):
    return {
        "name": agent,
        "description": "Follows a script.",
        "version": "1",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {},
        "defaultInputModes": ["application/json"],
        "defaultOutputModes": ["application/json"],
        "skills": [],
    }
