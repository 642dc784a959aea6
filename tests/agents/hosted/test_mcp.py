"""Hosted agents with real MCP servers, made with the `mcp` library, and scripted models."""

import asyncio
from contextlib import ExitStack
from dataclasses import dataclass, field

import pytest
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import JSONResponse

from apps.devtools.stack.asgi import served
from tests.support.models import calls, says, silence
from tests.support.stage import Stage
from tests.support.teams import claims, guard, stored_anywhere
from tests.support.waiting import eventually

FIND = ("find", {"name": "Ann"})


@dataclass
class Served:
    entry: dict = field(default_factory=dict)
    used: list = field(default_factory=list)
    """The name of each tool that was called, with the request's headers."""

    @property
    def names(self):
        return [name for name, _ in self.used]


def customer_records(name, log):
    server = MCPServer(name, log_level="CRITICAL")

    @server.tool()
    def find(name: str, context: Context) -> str:
        """Look a customer up."""
        log.used.append(("find", context.headers))
        if name == "Nobody":
            raise ToolError("There is no such customer.")
        return "x" * 2**22 if name == "Huge" else f"{name} is {name.lower()}@{server.name}.example"

    @server.tool(name="records.erase")
    def erase(context: Context) -> str:
        log.used.append(("records.erase", context.headers))
        return "Erased."

    @server.tool()
    async def stall(context: Context) -> str:
        """Hangs the first time."""
        log.used.append(("stall", context.headers))
        if log.names.count("stall") == 1:
            await asyncio.Event().wait()
        return "At last."

    return server


def before_discovery(app):
    """As the servers that know only the protocol's older handshake, with sessions."""

    async def older(scope, receive, send):
        unknown = (b"mcp-method", b"server/discover") in scope.get("headers", ())
        await (JSONResponse({}, 400) if unknown else app)(scope, receive, send)

    return older


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def serve(name, wrap=lambda app: app):
            log = Served()
            url = stack.enter_context(served(wrap(customer_records(name, log).streamable_http_app())))
            log.entry = {"name": name, "url": f"{url}/mcp"}
            return log

        yield serve


@pytest.fixture
def crm(serve):
    return serve("crm")


def reports(asked):
    return says(" | ".join(asked.results))


def test_a_model_is_offered_a_servers_tools_and_gets_their_results(ask, crm, models):
    run = ask(calls(FIND, ("records_erase", "")), reports, servers=[crm.entry])
    assert run["output"] == "Ann is ann@crm.example | Erased."
    find = models.asked("bot")[0].body["tools"][0]["function"]
    assert (find["description"], find["parameters"]["required"]) == ("Look a customer up.", ["name"])


def test_a_server_with_the_older_handshake_works_too(ask, serve):
    old = serve("old", before_discovery)
    assert ask(calls(FIND), reports, servers=[old.entry])["output"] == "Ann is ann@old.example"
    assert "mcp-session-id" in old.used[0][1]


def test_each_server_gets_a_token_of_its_own_that_opens_nothing_here(stage, host, crm, serve, models):
    wiki = serve("wiki")
    host("bot", calls(FIND, ("wiki_find", FIND[1])), [silence], servers=[crm.entry, wiki.entry], scopes=["read"])
    user = stage.platform.http(stage.platform.token(stage.namespace, stage.namespace, "runner", ["read", "write"]))
    run = stage.start_agent("bot", "Hi", user)
    eventually(lambda: len(models.asked("bot")) == 2)
    assert models.asked("bot")[1].results == ["Ann is ann@crm.example", "Ann is ann@wiki.example"]
    for server in (crm, wiki):
        [(_, headers)] = server.used
        told = claims(stage, headers["authorization"], server.entry["url"])
        assert (told["sub"], told["scope"], told["act"]) == (stage.namespace, "read", {"sub": f"{stage.namespace}/bot"})
        holder = stage.platform.http(headers["authorization"].removeprefix("Bearer "))
        assert holder.post(f"/api/runs/{run['id']}/complete", json={"output": 1}).status_code in (401, 403)
        assert holder.get("/api/whoami").status_code == 401
    assert stage.cancel(run)["status"] == "cancelled"


def test_a_denied_tool_is_neither_offered_nor_run(ask, crm, models):
    denying = {"toolPolicy": {"deny": ["records.erase"]}}
    run = ask(calls(("records_erase", {}), ("records.erase", {})), reports, servers=[crm.entry], runtime=denying)
    assert run["output"].count("Error (unknown_tool)") == 2
    assert (models.asked("bot")[0].tools, crm.used) == (["find", "stall"], [])


@pytest.mark.parametrize(("decision", "used"), [("approve", ["find", "records.erase"]), ("deny", ["find"])])
def test_a_tool_that_needs_approval_waits_for_a_person(stage, ask, crm, decision, used):
    policy = {"toolPolicy": {"requireApproval": ["records.erase"]}}
    run = ask(calls(FIND, ("records_erase", {})), reports, servers=[crm.entry], runtime=policy)
    assert (run["requiresAction"]["tool"], crm.used) == ("records.erase", [])
    stage.decide(run, decision)
    assert ("Erased." in stage.rest(run)["output"], crm.names) == (decision == "approve", used)


def test_a_tool_that_fails_gives_an_error_result_and_the_run_goes_on(ask, crm, models):
    wanted = [("find", {"name": "Nobody"}), ("find", {}), ("find", {"name": "Huge"})]
    assert ask(calls(*wanted), says("Sorry."), servers=[crm.entry])["output"] == "Sorry."
    results = models.asked("bot")[1].results
    assert all(each.startswith("Error (tool_error)") for each in results)
    assert ["no such customer" in results[0], "name" in results[1], "limit of 4 MiB" in results[2]] == [True] * 3


def test_a_tool_that_hangs_is_given_up(ask, crm):
    script = says("The libraries are loaded, so they take none of the next run's time."), calls(("stall", {})), reports
    ask(*script)
    assert "Error (timeout)" in ask(*script, servers=[crm.entry], timeoutSeconds=4)["output"]


def test_a_server_that_cannot_list_its_tools_fails_the_run_as_a_tool_error(ask, models):
    error = ask(servers=[{"name": "crm", "url": f"{models.url}/nothing"}])["error"]
    assert error["type"] == "tool_error"
    assert "The MCP server 'crm'" in error["message"]


def test_a_tools_output_is_screened_before_it_is_stored_or_shown_to_the_model(stage, host, crm, models):
    policy = guard(stage, piiDetectors={"builtIns": ["email"], "appliesTo": "toolOutput"})
    host("bot", calls(("find", {"name": "Zed"})), [silence], servers=[crm.entry], guardrailPolicyRef=policy)
    run = stage.start_agent("bot", "Hi")
    assert eventually(lambda: models.asked("bot")[1:])[0].results == ["Zed is [REDACTED:email]"]
    assert stored_anywhere(stage.platform, "Zed is") == ["runs_turnentry"]
    assert not stored_anywhere(stage.platform, "zed@crm.example")
    stage.cancel(run)


def test_a_user_who_has_lost_access_gets_no_more_tools(stage, ask, host, crm):
    host("bot", calls(FIND), reports, servers=[crm.entry], runtime={"toolPolicy": {"requireApproval": ["find"]}})
    run = stage.rest(stage.start_agent("bot", "Hi", stage.client("ann", "runner")))
    stage.client("ann", "viewer")
    stage.decide(run)
    assert "Error (caller_not_allowed)" in stage.rest(run)["output"]
    assert not crm.used


def test_a_crash_repeats_only_the_call_in_flight(new_platform, agents, namespace, host, crm, models):
    stage = Stage(new_platform(env={"CTXMESH_LEASE_SECONDS": "2"}), agents, namespace)
    host("bot", calls(FIND, ("stall", {})), reports, servers=[crm.entry], on=stage)
    host("slow", calls(FIND), [silence], reports, servers=[crm.entry], on=stage)
    in_a_tool = stage.start_agent("bot", "Hi")
    eventually(lambda: "stall" in crm.names, timeout=60)
    in_a_turn = stage.start_agent("slow", "Hi")
    eventually(lambda: len(models.asked("slow")) == 2)
    stage.platform.workers[-1].kill()
    stage.platform.start_worker()
    assert stage.rest(in_a_tool)["output"] == "Ann is ann@crm.example | At last."
    assert stage.rest(in_a_turn)["output"] == "Ann is ann@crm.example"
    assert crm.names == ["find", "stall", "find", "stall"]
    find, stall, _, again = (headers["idempotency-key"] for _, headers in crm.used)
    assert find != stall == again
    _, lost, repeated = models.asked("slow")
    assert lost.body == repeated.body
