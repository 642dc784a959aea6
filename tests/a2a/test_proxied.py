"""Every kind of call that a worker makes goes through the outbound proxy."""

from mcp.server.mcpserver import MCPServer

from apps.devtools.stack.asgi import served
from tests.support import manifests
from tests.support.forwarder import PASSWORD, Forwarder, credentials
from tests.support.models import calls, says
from tests.support.stage import Stage, step


async def greet(context, task):
    await task.add_artifact(list(context.message.parts))
    await task.complete()


def test_agents_models_mcp_and_a2a_servers_are_called_through_the_proxy(
    new_platform, agents, models, a2a_server, namespace
):
    tools, remote = MCPServer("crm", log_level="CRITICAL"), a2a_server(greet)
    tools.add_tool(lambda: "Ann", name="find")
    with Forwarder() as proxy, served(tools.streamable_http_app()) as tools_url:
        env = {"CTXMESH_OUTBOUND_PROXY": proxy.url(), "CTXMESH_LOG_LEVEL": "debug"}
        stage = Stage(new_platform(env=env), agents, namespace)
        provider = models.add("bot", calls(("find", {})), says("Found."))
        model = {"routeRef": "bot", "mcpServers": [{"name": "crm", "url": f"{tools_url}/mcp"}]}
        stage.apply(
            manifests.manifest("ModelRoute", "bot", None, {"providers": [provider]}),
            manifests.agent("bot", model=model),
            manifests.agent("remote", remote.url, protocol="a2a"),
        )
        run = stage.run([step("a", next="b"), step("b", "remote", next="c"), step("c", "bot")])

    assert (run["output"], models.asked("bot")[-1].results) == ("Found.", ["Ann"])
    origins = {"/".join(target.split("/")[:3]) for _, target in proxy.asked}
    assert origins == {agents.url, remote.url, models.url, tools_url}
    logs = stage.platform.logs()
    assert (PASSWORD[:7] in logs, credentials(PASSWORD) in logs) == (False, False)
