"""The hosted agent of a campaign: its scripted model, and a real MCP server that keeps a ledger of its calls."""

import asyncio
import json
import random
from collections import defaultdict
from dataclasses import dataclass
from itertools import count

import jwt
from mcp.server.mcpserver import Context, MCPServer
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tests.chaos.cast import Delivery
from tests.support import manifests
from tests.support.models import chunk

NAME = "clerk"
_TOKENS = {"prompt_tokens": 1, "completion_tokens": 0, "total_tokens": 1, "prompt_tokens_details": {"cached_tokens": 1}}
_USAGE = {"choices": [], "usage": _TOKENS}


@dataclass(frozen=True, slots=True)
class Filing:
    """One delivery of a tool call. Its result is its `receipt`, which no other delivery has."""

    sheet: int
    key: str
    session: str
    lease: int
    receipt: str


def sheets(n):
    """Return the sheets that the model has filed for this input, turn by turn."""
    dice, numbers = random.Random(f"sheets {n}"), count()
    return [[next(numbers) for _ in range(dice.randint(1, 2))] for _ in range(dice.randint(1, 2))]


class Office:
    """The model's script. Its requests go into the `ledger` of the other agents, and `filings` is by run.

    For an even input, the model refuses to answer the run that asked for the last sheets. Only a retry that carries on
    from there succeeds.
    """

    def __init__(self, ledger):
        self.filings = defaultdict(list)
        self._ledger, self._receipts = ledger, count()

    def reply(self, run_id, lease, body, turn, has_asked_last):
        """Enter a request to the model in the ledger. `body` has its `input`, and the `results` that it is shown."""
        n, earlier = body["input"]["n"], self._ledger[run_id][turn]
        if turn < len(plan := sheets(n)):
            reply = {"sheets": plan[turn]}
        elif n % 2 == 0 and has_asked_last:
            reply = {"error": {"type": "agent_error", "message": "Not yet."}}
        else:
            reply = {"output": {"n": n + 1, "receipt": len(earlier)}}
        earlier.append(Delivery(f"turn {turn}", lease, body, reply))
        return reply

    def file(self, run_id, lease, sheet, key, session):
        """Enter a tool call in the filings, and return its receipt."""
        self.filings[run_id].append(filing := Filing(sheet, key, session, lease, f"receipt {next(self._receipts)}"))
        return filing.receipt

    @staticmethod
    def manifests(url):
        route = {"providers": [{"apiBase": f"{url}/v1", "model": NAME}]}
        model = {"routeRef": NAME, "mcpServers": [{"name": "archive", "url": f"{url}/mcp"}]}
        runtime = {"outputSchema": {"type": "object"}}
        agent = manifests.agent(NAME, model=model, runtime=runtime, timeoutSeconds=3600)
        return [manifests.manifest("ModelRoute", NAME, None, route), agent]


class Clerk(Office):
    """The script, played by an ASGI application."""

    def __init__(self, ledger):
        super().__init__(ledger)
        self._claims, self._turned_away = {}, set()
        self._sessions, self.lost_sessions = set(), set()
        server = MCPServer("archive", log_level="CRITICAL")
        server.tool(name="file")(self._file)
        self._archive = server.streamable_http_app(json_response=True)

    def forget_sessions(self):
        self.lost_sessions |= self._sessions

    async def __call__(self, scope, receive, send):
        response = await self._intercept(Request(scope, receive)) if scope["type"] == "http" else None
        await (response or self._archive)(scope, receive, send)

    async def _intercept(self, request):
        headers = request.headers
        if request.url.path != "/mcp":
            return self._complete(await request.json(), headers["traceparent"].split("-")[2])
        if headers.get("mcp-method") == "server/discover":  # so that the older protocol is used, which has sessions
            return Response(status_code=400)
        if session := headers.get("mcp-session-id"):
            if session in self.lost_sessions:
                return Response(status_code=404)
            self._sessions.add(session)
        claims, key = _claims(headers), headers["idempotency-key"]
        span = claims["run"].replace("-", "")[16:]  # a model gets no token, and knows the run by its span
        self._claims[span] = max(self._claims.get(span, claims), claims, key=lambda each: each["exp"])
        if request.method == "POST" and key not in self._turned_away and random.Random(key).random() < 0.1:
            self._turned_away.add(key)
            return Response(status_code=503, headers={"Retry-After": "0"})
        return None

    async def _file(self, sheet: int, context: Context) -> str:
        claims = _claims(headers := context.headers)
        receipt = self.file(claims["run"], claims["exp"], sheet, headers["idempotency-key"], headers["mcp-session-id"])
        await asyncio.sleep(0.1)
        return receipt

    def _complete(self, request, span):
        claims, messages = self._claims[span], request["messages"]
        input = json.loads(next(each["content"] for each in messages if each["role"] == "user"))
        asked = [each["tool_calls"] for each in messages if each.get("tool_calls")]
        body = {"input": input, "results": [each["content"] for each in messages if each["role"] == "tool"]}
        has_asked_last = bool(asked) and asked[-1][0]["id"].startswith(span)
        reply = self.reply(claims["run"], claims["exp"], body, len(asked), has_asked_last)
        if "error" in reply:
            return JSONResponse(reply, 400)
        deltas = [chunk(tool_calls=[_call(*each, span)]) for each in enumerate(reply.get("sheets", ()))]
        deltas = deltas or [chunk(content=json.dumps(reply["output"]))]
        chunks = [*deltas, chunk("tool_calls" if "sheets" in reply else "stop"), _USAGE]
        text = "".join(f"data: {json.dumps(each)}\n\n" for each in chunks)
        return Response(f"{text}data: [DONE]\n\n", media_type="text/event-stream")


def _call(index, sheet, span):
    function = {"name": "file", "arguments": json.dumps({"sheet": sheet})}
    return {"index": index, "id": f"{span}-{sheet}", "type": "function", "function": function}


def _claims(headers):
    return jwt.decode(headers["authorization"].split()[1], options={"verify_signature": False})
