"""MCP servers as they are deployed: with keys, sessions, outages and faults of their own."""

import json
from uuid import uuid4

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from apps.devtools.stack.asgi import served
from ctxmesh.errors import Refusal
from ctxmesh.specs.agent import McpServer
from tests.support.agents import hang
from tests.support.models import calls, refuses, says, silence
from tests.support.stage import step
from tests.support.teams import stored_anywhere
from tests.support.waiting import eventually


def text(*blocks, **more):
    return {"content": [{"type": "text", "text": each} for each in blocks], **more}


class Scripted:
    """A server with sessions. `intercept(method)` may give a response in place of the server's own."""

    def __init__(self):
        self.app = Starlette(routes=[Route("/mcp", self._serve, methods=["POST", "DELETE"])])
        self.tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("refund", "find")]
        self.requests, self.sessions = [], set()
        self.intercept = lambda method: None

    def sent(self, method):
        return [(body, headers) for body, headers in self.requests if body["method"] == method]

    async def _serve(self, request):
        session, headers = request.headers.get("mcp-session-id"), {}
        if request.method == "DELETE":
            self.sessions.remove(session)
            return Response()
        body = await request.json()
        self.requests.append((body, request.headers))
        if response := self.intercept(body["method"]):
            return response
        if body["method"] == "initialize":
            self.sessions.add(headers.setdefault("mcp-session-id", uuid4().hex))
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "x", "version": "1"}}
        elif session not in self.sessions:
            return Response(status_code=404 if session else 400)
        elif body["method"] == "tools/list":
            result = {"tools": self.tools}
        elif body["method"] == "tools/call":
            result = body["params"]["arguments"].get("result") or text(f"{body['params']['name']} done")
        else:
            return Response(status_code=202)
        return JSONResponse({"jsonrpc": "2.0", "id": body["id"], "result": result}, headers=headers)


@pytest.fixture
def crm():
    server = Scripted()
    with served(server.app) as url:
        server.entry = {"name": "crm", "url": f"{url}/mcp"}
        yield server


REFUND = calls(("refund", {}))


def reports(asked):
    return says(" | ".join(asked.results))


def warnings(stage, run):
    return [(each["data"]["code"], each["data"].get("tool")) for each in stage.events(run, "tool_warning")]


@pytest.mark.parametrize(
    ("named", "sent"), [({}, {"authorization": "Bearer k3y"}), ({"header": "X-Api-Key"}, {"x-api-key": "k3y"})]
)
def test_a_server_with_a_secret_gets_that_and_no_token(stage, ask, crm, named, sent):
    stage.secret("key", "k3y\n")
    assert ask(REFUND, reports, servers=[{**crm.entry, "secretRef": "key", **named}])["output"] == "refund done"
    for _, headers in crm.requests:
        assert {name: headers[name] for name in ("authorization", "x-api-key") if name in headers} == sent


def test_a_refusal_gives_its_http_status_and_never_the_key(stage, ask, crm):
    keyed, key = [{**crm.entry, "secretRef": "key"}], f"key-{uuid4()}"
    error = ask(servers=keyed)["error"]
    assert (error["type"], f"{stage.namespace}/key" in error["message"], crm.requests) == ("platform_error", True, [])
    stage.secret("key", key)
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": f"{key} is spent"}}
    for status, ending in ((401, "401. Check its secretRef and header."), (500, "500: … is spent.")):
        crm.intercept = lambda method, status=status: JSONResponse(body, status)
        error = ask(servers=keyed)["error"]
        assert (error["type"], error["message"].partition("HTTP status ")[2]) == ("tool_error", ending)
    assert not stored_anywhere(stage.platform, key)


def test_a_tools_error_that_quotes_the_key_loses_it_in_its_structured_content_too(stage, ask, crm):
    stage.secret("key", key := f"key-{uuid4()}")
    refusal = text("No.", structuredContent={"refused": [key]}, isError=True)
    crm.intercept = lambda method: (
        method == "tools/call"
        and JSONResponse({"jsonrpc": "2.0", "id": crm.sent(method)[-1][0]["id"], "result": refusal})
    )
    run = ask(REFUND, reports, servers=[{**crm.entry, "secretRef": "key"}])
    assert ('["…"]' in run["output"], stored_anywhere(stage.platform, key)) == (True, [])


def test_only_the_allowed_tools_are_offered_or_run(stage, ask, crm, models):
    run = ask(REFUND, reports, servers=[{**crm.entry, "tools": ["find", "fnid"]}])
    assert ("unknown_tool" in run["output"], models.asked("bot")[0].tools, crm.sent("tools/call")) == (
        True,
        ["find"],
        [],
    )
    assert warnings(stage, run) == [("unmatched_name", "fnid")]


def test_a_misspelled_gate_fails_the_run_before_any_call(ask, crm, models):
    error = ask(REFUND, servers=[crm.entry], runtime={"toolPolicy": {"requireApproval": ["refnud"]}})["error"]
    assert ("'refnud'" in error["message"], "'refund'" in error["message"], models.asked("bot")) == (True, True, [])


def test_a_malformed_tool_is_left_out_and_the_rest_are_offered(stage, ask, crm, models):
    crm.tools += [
        {"name": "list", "inputSchema": {"type": "array"}},
        {"name": "typo", "inputSchema": {"type": "object", "properties": {"n": {"type": "int"}}}},
        {"inputSchema": {}},
        {"name": "bare", "description": 7, "annotations": "none"},
        {"name": "draft7", "inputSchema": {"type": "object", "properties": {"pair": {"items": [{}, {}]}}}},
    ]
    run = ask(REFUND, reports, servers=[crm.entry], runtime={"toolPolicy": {"deny": ["drop_table"]}})
    assert (run["output"], models.asked("bot")[0].tools) == ("refund done", ["refund", "find", "bare", "draft7"])
    malformed = [("malformed_tool", name) for name in ("list", "typo", "None")]
    assert warnings(stage, run) == [("unmatched_name", "drop_table"), *malformed]


def test_structured_content_reaches_the_model_unless_the_text_repeats_it(ask, crm, models):
    results = [
        text("1 row.", structuredContent={"rows": [1]}),
        text(structuredContent={"rows": [2]}),
        text('{"rows":\n[3]}', structuredContent={"rows": [3]}),
        text("a", "b", structuredContent={"result": ["a", "b"]}),
    ]
    ask(calls(*(("find", {"result": each}) for each in results)), says("Done."), servers=[crm.entry])
    both, alone, *repeated = models.asked("bot")[1].results
    assert json.loads(both) == {"text": "1 row.", "structuredContent": {"rows": [1]}}
    assert (json.loads(alone), repeated) == ({"rows": [2]}, ['{"rows":\n[3]}', "a\nb"])


def test_a_run_has_one_session_in_which_no_id_repeats_and_ends_it(stage, ask, crm):
    run = ask(REFUND, REFUND, reports, servers=[crm.entry], runtime={"toolPolicy": {"requireApproval": ["refund"]}})
    for _ in range(2):
        stage.decide(run)
        run = stage.rest(run)
    used = [*crm.sent("tools/list"), *crm.sent("tools/call")]
    assert (run["status"], len({headers["mcp-session-id"] for _, headers in used})) == ("succeeded", 1)
    assert len({body["id"] for body, _ in used}) == len(used) == 5
    eventually(lambda: not crm.sessions)


@pytest.mark.parametrize("reply", [REFUND, [silence]], ids=["while it needs approval", "in its first turn"])
def test_a_run_that_is_cancelled_ends_its_session(stage, host, crm, models, reply):
    host("bot", reply, servers=[crm.entry], runtime={"toolPolicy": {"requireApproval": ["refund"]}})
    run = stage.start_agent("bot", "Hi")
    eventually(lambda: stage.get(run)["requiresAction"] if reply is REFUND else models.asked("bot"), timeout=60)
    assert crm.sessions
    stage.cancel(run)
    eventually(lambda: not crm.sessions)


def test_another_delivery_of_a_message_repeats_no_call(stage, host, crm):
    host("bot", REFUND, refuses(400), reports, servers=[crm.entry])
    stage.agent("sender", hang)
    run = stage.start_agent("sender", "Go")
    [call] = stage.calls("sender", 1)
    headers = {"Authorization": call.headers["Authorization"]}
    assert stage.api.post("/api/mesh/hops?target=bot&mode=async", json="Refund A.", headers=headers).status_code == 202

    def outputs():
        deliveries = stage.api.get("/api/runs", params={"namespace": stage.namespace, "agent": "bot"}).json()["results"]
        return [each["output"] for each in deliveries if each["finishedAt"]]

    eventually(lambda: outputs() == ["refund done", None], timeout=60)
    assert len(crm.sent("tools/call")) == 1
    stage.cancel(run)


def test_a_session_whose_first_request_meets_an_outage_is_kept_and_ended(ask, crm):
    crm.intercept = lambda method: (method, len(crm.sent(method))) == ("tools/list", 1) and Response(status_code=502)
    assert (ask(says("Hi."), servers=[crm.entry])["output"], len(crm.sent("initialize"))) == ("Hi.", 1)
    eventually(lambda: not crm.sessions)


def test_a_session_that_the_server_has_lost_is_begun_again(stage, ask, crm):
    def restarts(asked):
        crm.sessions.clear()
        return REFUND

    run = ask(restarts, reports, servers=[crm.entry])
    assert (run["output"], len(crm.sent("initialize"))) == ("refund done", 2)
    assert warnings(stage, run) == [("session_lost", None)]


def test_a_passing_outage_is_waited_out_and_nothing_starts_over(stage, host, crm, models):
    outages = {
        ("tools/call", 1): Response(status_code=503, headers={"Retry-After": "0"}),
        ("tools/call", 2): Response(": nothing\n\n", media_type="text/event-stream"),
        ("tools/list", 2): Response(status_code=502),
    }
    crm.intercept = lambda method: outages.get((method, len(crm.sent(method))))
    host("bot", REFUND, reports, servers=[crm.entry])
    run = stage.run([step("one", "bot", retries=1)])
    assert (run["output"], len(stage.children(run)), len(models.asked("bot"))) == ("refund done", 1, 2)
    assert len({headers["idempotency-key"] for _, headers in crm.sent("tools/call")}) == 1
    causes = [each["data"]["message"].removeprefix("The MCP server 'crm' ") for each in stage.events(run, "redelivery")]
    assert causes == [
        "answered with the HTTP status 503.",
        "closed its stream before it had answered.",
        "answered with the HTTP status 502.",
    ]


def test_a_server_that_stays_away_fails_the_run_as_a_tool_error(ask):
    with served(Starlette()) as url:
        gone = {"name": "crm", "url": url}
    error = ask(servers=[gone], unavailableSeconds=0)["error"]
    assert (error["type"], "'crm' cannot be reached" in error["message"]) == ("tool_error", True)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ({"command": "npx", "args": ["server"]}, "stdio server.*streamable HTTP"),
        ({"transport": "stdio"}, "stdio server"),
        ({"url": "http://127.0.0.1/mcp", "header": "X-Key"}, "should have a secretRef"),
        ({"url": "http://127.0.0.1/mcp", "secretRef": "key", "header": "Host"}, "sets itself"),
    ],
)
def test_a_server_that_cannot_be_used_is_refused_with_the_reason(written, said):
    with pytest.raises(Refusal, match=said):
        McpServer.parse({"name": "crm", **written})
