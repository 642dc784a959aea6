"""A run's turns, as the API, the client, the command and the admin show them."""

import json
from contextlib import closing

from ctxmesh.client import Client
from tests.support.console import Visitor
from tests.support.models import calls, says
from tests.support.stage import refusal, step
from tests.support.teams import asks, delegate, form_team

PRICE = {"inputPerMillion": 100, "outputPerMillion": 200}


def test_what_an_agent_did_and_what_that_cost_can_be_read_everywhere(stage, host, models):
    asking = calls(("delegate_to", {"sub_agent": "echo", "task": "<b>order 7</b>"}), ("nope", {}), text="Let me ask.")
    host("bot", providers=[{**models.add("bot", asking, says("It is\x1b late.")), "price": PRICE}])
    form_team(stage, "bot", ["echo"])
    flow = stage.run([step("one", "bot")])
    run, child = stage.children(flow)
    token = stage.platform.token(f"viewer-{stage.namespace}", stage.namespace, "viewer")

    with Client(stage.platform.url, token) as client:
        first, asked, refused, last = turns = list(client.turns(run["id"]))
        assert not list(client.turns(flow["id"]))
    assert (first.model, first.text, first.finish_reason) == ("bot", "Let me ask.", "tool_calls")
    assert (asked.result, asked.child_run_id, refused.code) == ("<b>order 7</b>", child["id"], "unknown_tool")
    assert first.finished_at <= asked.started_at <= asked.finished_at <= last.started_at
    assert first.usage.cost_usd + last.usage.cost_usd == flow["usage"]["costUsd"] == 0.004

    printed = stage.platform.cli("turns", flow["id"], env={"CTXMESH_TOKEN": token}).stdout
    for said in ("bot at step one: succeeded", "$0.002", "result: <b>order 7</b>", "error (unknown_tool)", "\\u001b"):
        assert said in printed
    listed = json.loads(stage.platform.cli("turns", run["id"], "-o", "json", env={"CTXMESH_TOKEN": token}).stdout)
    assert listed == [each.as_json() for each in turns]

    with closing(Visitor(stage.platform, f"viewer-{stage.namespace}")) as visitor:
        page = visitor.read(f"runs/{flow['id']}/?node={run['id']}")
    for said in ("10 in, 5 out · $0.002", "Let me ask.", "Result <b>order 7</b>", "nope unknown_tool"):
        assert said in page
    assert refusal(stage.client("other", "runner").get(f"/api/runs/{run['id']}/turns")) == (404, "not_found")


def test_turns_come_in_pages_with_no_gap_and_a_large_state_goes_once_it_is_used(stage):
    large = "x" * 2000
    stage.agent("boss", asks(delegate("echo", large), [delegate("echo", str(n)) for n in range(3)], delegate("nobody")))
    form_team(stage, "boss", ["echo"])
    run = stage.rest(stage.start_agent("boss"))
    url, pages = f"/api/runs/{run['id']}/turns?limit=2", []
    while url:
        page = stage.api.get(url).json()
        pages.append([each["arguments"]["task"][:4] for each in page["results"]])
        url = page["next"]
    assert pages == [["xxxx", "0"], ["1", "2"], ["task"]]
    assert refusal(stage.api.get(f"/api/runs/{run['id']}/turns?cursor=1"))[0] == 422
    entries = stage.platform.sql("SELECT data FROM runs_turnentry WHERE run_id = %s ORDER BY seq", [run["id"]])
    assert [json.loads(data)["state"] for (data,) in entries if '"state"' in data] == [[1, []], None, None]
