"""Spans as a collector receives them from real workers."""

import json
import secrets
import threading

from tests.support.agents import echo, hang
from tests.support.manifests import agent, manifest, registry, team, workflow
from tests.support.models import calls, says
from tests.support.waiting import eventually

ERROR = 2


def start(platform, namespace, path="/api/runs", headers=None, **body):
    response = platform.api.post(path, json={"namespace": namespace, **body}, headers=headers)
    assert response.status_code == 202, response.text
    return response.json()


def finished(platform, run):
    return platform.api.get(f"/api/runs/{run['id']}?wait=60").json()


def tree_of(platform, run):
    return platform.api.get(f"/api/runs/{run['id']}/tree").json()["results"]


def calling(name, **arguments):
    """An agent that makes one tool call, and then answers."""
    asking = {"toolCalls": [{"id": "c1", "name": name, "arguments": arguments}]}
    return lambda call: {"output": "done"} if "toolResults" in call.body else asking


def assert_nested_as_lineage(collector, runs):
    spans = {run["id"]: collector.span_of(run) for run in runs}
    for run in runs:
        span = spans[run["id"]]
        assert (span.name, span.trace) == ({"agent": "agent.invoke"}.get(run["kind"], "workflow.run"), run["traceId"])
        if run["parentRunId"]:
            above = spans[run["parentRunId"]]
            assert span.parent == above.id
            assert above.raw.start_time_unix_nano <= span.raw.start_time_unix_nano
    trace, root = collector.trace(runs[0]["traceId"]), spans[runs[0]["id"]]
    assert [span for span in trace if span.parent not in {each.id for each in trace}] == [root]


def test_two_workers_make_one_tree_with_no_orphan_when_one_is_killed(new_platform, collector, agents, namespace):
    env = {"OTEL_BSP_SCHEDULE_DELAY": "50", "CTXMESH_LEASE_SECONDS": "3", "CTXMESH_TIME_SLICE_SECONDS": "0"}
    platform, killed = new_platform(env=collector.env | env), threading.Event()
    platform.apply(
        registry(),
        agent("lead", agents.add("lead", calling("delegate_to", sub_agent="slow", task="t"))),
        agent("slow", agents.add("slow", lambda call: killed.wait(60) and echo(call))),
        agent("quick", agents.add("quick")),
        team("crew", "lead", ["slow"]),
        workflow(
            "flow",
            [
                {"name": "first", "agentRef": "quick", "next": "each"},
                {"name": "each", "map": {"over": "[1, 2, 3]", "as": "n", "do": "one", "parallelism": 3}},
                {"name": "one", "agentRef": "lead"},
            ],
        ),
        namespace=namespace,
    )
    run = start(platform, namespace, "/api/workflows/flow/runs")
    eventually(lambda: len(agents.calls("slow")) == 3 and collector.trace(run["traceId"]))
    eventually(lambda: not platform.sql("SELECT 1 FROM runs_run WHERE span_pending"))  # or one could come twice
    platform.start_worker()
    platform.workers[0].kill()
    killed.set()

    assert finished(platform, run)["status"] == "succeeded"
    runs = tree_of(platform, run)
    assert len(runs) == 8
    assert_nested_as_lineage(collector, runs)

    def workers_with_tasks():
        tasks = [span for span in collector.trace(run["traceId"]) if span.name == "run/ctxmesh.execute"]
        return {int(span.resource["service.instance.id"].rpartition(":")[2]) for span in tasks}

    eventually(lambda: workers_with_tasks() == {worker.pid for worker in platform.workers})
    for each in runs:
        lost = [("redelivery", {"reason": "worker_lost"})]
        assert (collector.span_of(each).events == lost) == (each["agent"] == "slow")
    assert_nested_as_lineage(collector, runs)


def test_a_tree_continues_its_callers_trace_and_its_agents_continue_it(traced, collector, agents, namespace):
    usage = {"inputTokens": 7, "outputTokens": 3}
    traced.apply(
        registry(),
        agent("lead", agents.add("lead", calling("delegate_to", sub_agent="help", task="the private task"))),
        agent("help", agents.add("help", lambda call: {"output": "the private answer", "usage": usage})),
        team("crew", "lead", ["help"]),
        namespace=namespace,
    )
    trace, caller = secrets.token_hex(16), secrets.token_hex(8)
    run = start(traced, namespace, headers={"traceparent": f"00-{trace}-{caller}-01"}, team="crew", input="private")
    finished(traced, run)
    runs = tree_of(traced, run)

    assert_nested_as_lineage(collector, runs)
    lead, help = map(collector.span_of, runs)
    assert (lead.trace, lead.parent) == (trace, caller)
    assert {call.headers["traceparent"] for call in agents.calls("lead")} == {f"00-{trace}-{lead.id}-01"}
    assert agents.calls("help")[0].headers["traceparent"] == f"00-{trace}-{help.id}-01"
    assert lead.events == [("delegation", {"from": "lead", "to": "help", "callId": "c1", "childRunId": runs[1]["id"]})]
    assert {key: value for key, value in help.attributes.items() if key.startswith("gen_ai")} == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "help",
        "gen_ai.agent.id": f"{namespace}/help",
        "gen_ai.usage.input_tokens": 7,
        "gen_ai.usage.output_tokens": 3,
    }
    assert b"private" not in b"".join(span.raw.SerializeToString() for span in collector.trace(trace))


def test_each_model_call_and_tool_call_has_a_span_under_its_runs(traced, collector, agents, models, namespace):
    asking = calls(("delegate_to", {"sub_agent": "help", "task": "private"}), ("nothing", {}), text="private")
    provider = {
        **models.add("small", asking, says("private")),
        "price": {"inputPerMillion": 100, "outputPerMillion": 0},
    }
    traced.apply(
        registry(),
        manifest("ModelRoute", "route", None, {"providers": [provider]}),
        agent("lead", model={"routeRef": "route"}),
        agent("help", agents.add("help")),
        team("crew", "lead", ["help"]),
        namespace=namespace,
    )
    run = finished(traced, start(traced, namespace, team="crew"))

    top = collector.span_of(run)
    turns = [each for each in collector.trace(top.trace) if each.name.startswith(("chat", "execute_tool"))]
    assert [each.name for each in turns] == [
        "chat small",
        "execute_tool delegate_to",
        "execute_tool nothing",
        "chat small",
    ]
    assert ({each.parent for each in turns}, len({each.id for each in turns})) == ({top.id}, 4)
    chat, delegated, refused, _ = turns
    usage = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 5, "ctxmesh.cost_usd": 0.001}
    assert (
        chat.attributes.items() >= {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small", **usage}.items()
    )
    assert (delegated.attributes["gen_ai.tool.name"], delegated.raw.status.code) == ("delegate_to", 0)
    assert (refused.attributes["error.type"], refused.raw.status.code) == ("unknown_tool", ERROR)
    assert b"private" not in b"".join(each.raw.SerializeToString() for each in turns)


def test_a_handoff_opens_a_new_root_that_is_linked_to_the_old(traced, collector, agents, namespace):
    traced.apply(
        registry(),
        agent("triage", agents.add("triage", calling("handoff_to", target_agent="billing"))),
        agent("billing", agents.add("billing")),
        team("desk", {"agentRef": "triage", "transferTo": ["billing"]}, ["billing"]),
        namespace=namespace,
    )
    conversation = traced.api.post("/api/conversations", json={"namespace": namespace, "team": "desk"}).json()
    sent = traced.api.post(f"/api/conversations/{conversation['id']}/messages", json={"input": "hi"}).json()
    first = finished(traced, sent)

    old, new = collector.span_of(first), collector.span_of({"id": first["handoffToRunId"]})
    assert new.parent == ""
    assert new.trace != old.trace
    assert new.links == [(old.trace, old.id, {"ctxmesh.link": "handoff_from"})]
    assert old.links == [(new.trace, new.id, {"ctxmesh.link": "handoff_to"})]
    assert [name for name, _ in old.events] == ["transfer"]
    assert new.attributes["gen_ai.conversation.id"] == conversation["id"]


def test_a_failure_shows_its_type_and_not_what_the_agent_wrote(traced, collector, agents, namespace):
    def blunder(call):
        if "toolResults" in call.body:
            return {"error": {"type": "tool_error", "message": "private"}}
        return {"toolCalls": [{"id": "\ud800", "name": "nothing", "arguments": {}}]}

    traced.apply(registry(), agent("clumsy", agents.add("clumsy", blunder)), namespace=namespace)
    span = collector.span_of(start(traced, namespace, agent="clumsy"))

    assert (span.raw.status.code, span.raw.status.message) == (ERROR, "tool_error")
    assert span.events == [
        ("route_error", {"from": "clumsy", "code": "unknown_tool", "tool": "nothing", "callId": "?"})
    ]


def test_a_run_that_the_api_cancels_has_a_span_which_is_no_error(traced, collector, agents, namespace):
    traced.apply(registry(), agent("stuck", agents.add("stuck", hang)), namespace=namespace)
    run = start(traced, namespace, agent="stuck")
    traced.api.post(f"/api/runs/{run['id']}/cancel")

    span = collector.span_of(run)
    assert span.attributes["ctxmesh.run.status"] == "cancelled"
    assert span.raw.status.code != ERROR


def test_spans_outlast_a_collector_that_is_down(traced, collector, agents, namespace):
    traced.apply(registry(), agent("quick", agents.add("quick")), namespace=namespace)
    collector.is_down = True
    try:
        run = finished(traced, start(traced, namespace, agent="quick"))
        eventually(lambda: traced.redis.exists(f"ctxmesh:span:{run['id']}") and collector.refused >= 2)
        assert "ctxmesh_spans_pending 0.0" not in traced.api.get("/metrics").text
    finally:
        collector.is_down = False
    assert collector.span_of(run).attributes["ctxmesh.run.status"] == "succeeded"
    eventually(lambda: "ctxmesh_spans_pending 0.0" in traced.api.get("/metrics").text)


def test_sampling_keeps_or_drops_a_whole_tree_and_a_stopping_worker_sends_the_rest(
    new_platform, collector, agents, namespace
):
    env = {
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "0",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
        "OTEL_SERVICE_NAME": "agents",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true",
    }
    platform = new_platform(env=collector.env | env)
    steps = [{"name": "only", "agentRef": "quick"}]
    platform.apply(registry(), agent("quick", agents.add("quick")), workflow("flow", steps), namespace=namespace)
    asked = {"traceparent": f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"}
    dropped, kept = (
        finished(platform, start(platform, namespace, "/api/workflows/flow/runs", headers, input={"é": 1}))
        for headers in (None, asked)
    )
    platform.workers[0].stop()

    assert [call.headers["traceparent"][-2:] for call in agents.calls("quick")] == ["00", "01"]
    assert collector.trace(dropped["traceId"]) == []
    assert {"workflow.run", "agent.invoke", "run/ctxmesh.execute"} <= {s.name for s in collector.trace(kept["traceId"])}
    span = collector.span_of(kept)
    assert span.resource["service.name"] == "agents"
    assert json.loads(span.attributes["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": '{"é":1}'}]


def test_a_message_is_delivered_under_its_senders_span(traced, collector, agents, namespace):
    def send(call):
        hop = {"target": "inbox", "mode": "async"}
        headers = {"Authorization": call.headers["Authorization"]}
        return {"output": traced.api.post("/api/mesh/hops", params=hop, json="private", headers=headers).status_code}

    members = agent("sender", agents.add("sender", send)), agent("inbox", agents.add("inbox"))
    traced.apply(registry(), *members, namespace=namespace)
    sender = collector.span_of(start(traced, namespace, agent="sender"))
    [call] = eventually(lambda: agents.calls("inbox"))

    delivery = collector.span_of(call.body["run"])
    assert (delivery.trace, delivery.parent) == (sender.trace, sender.id)
    [(name, hop)] = sender.events
    assert (name, hop["to"], hop["allowed"]) == ("hop", "inbox", True)
