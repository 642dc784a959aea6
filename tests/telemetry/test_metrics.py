"""What Prometheus reads at /metrics."""

import re

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.agents import hang
from tests.support.manifests import agent, registry, team
from tests.support.platform import ROOT
from tests.support.waiting import eventually


def scrape(http):
    response = http.get("/metrics")
    assert response.status_code == 200, response.text
    return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]


def value(http, metric, **labels):
    """The sum of the series that have these labels, or None if there is none."""
    found = [each.value for each in scrape(http) if each.name == metric and labels.items() <= each.labels.items()]
    return sum(found) if found else None


def start(platform, namespace, **body):
    return platform.api.post("/api/runs", json={"namespace": namespace, **body}).json()["id"]


def test_counts_what_ran_what_was_refused_and_what_it_cost(platform, agents, namespace):
    def lead(call):
        if "toolResults" in call.body:
            return {"output": "write to ada@example.com"}
        targets = ["help", "nobody"]
        calls = [{"id": to, "name": "delegate_to", "arguments": {"sub_agent": to, "task": "t"}} for to in targets]
        return {
            "toolCalls": calls,
            "usage": {"inputTokens": 11, "outputTokens": 5, "cachedInputTokens": 2, "costUsd": 0.25},
        }

    policy = {**registry("pii"), "kind": "GuardrailPolicy", "spec": {"piiDetectors": {"builtIns": ["email"]}}}
    platform.apply(
        registry(),
        policy,
        agent("lead", agents.add("lead", lead), guardrailPolicyRef="pii"),
        agent("help", agents.add("help", lambda call: {"error": {"type": "tool_error", "message": "no"}})),
        team("crew", "lead", ["help"]),
        namespace=namespace,
    )
    for _ in range(3):
        start(platform, namespace, team="crew")

    def own(metric, **labels):
        return value(platform.api, metric, namespace=namespace, **labels)

    eventually(lambda: own("ctxmesh_runs_finished_total", name="lead", status="succeeded", error="") == 3)
    assert own("ctxmesh_runs_finished_total", name="help", status="failed", error="tool_error") == 3
    assert own("ctxmesh_routed_total", route="delegation") == 3
    assert own("ctxmesh_refusals_total", code="unknown_target") == 3
    assert own("ctxmesh_guardrail_hits_total", agent="lead", stage="output", action="redact") == 3
    assert [own("ctxmesh_tokens_total", direction=each) for each in ("input", "output")] == [33, 15]
    assert (own("ctxmesh_cached_tokens_total"), own("ctxmesh_cost_usd_total", agent="lead")) == (6, 0.75)
    assert own("ctxmesh_agent_call_seconds_count", agent="lead") == 6
    assert own("ctxmesh_agent_call_seconds_bucket", agent="lead", le="300.0") == 6
    assert 0 < own("ctxmesh_agent_call_seconds_sum", agent="lead") < own("ctxmesh_run_seconds_sum", name="lead")


def test_a_token_shows_only_the_namespaces_that_its_user_sees_wholly(platform, namespace):
    for each in (namespace, f"{namespace}-other"):
        platform.apply(registry(), namespace=each)
    viewer = platform.http(platform.token(f"{namespace}-viewer", namespace, "viewer"))
    runner = platform.http(platform.token(f"{namespace}-runner", namespace, "runner"))

    assert {each.labels.get("namespace") for each in scrape(viewer)} == {namespace, None}
    assert runner.get("/metrics").status_code == 403
    assert httpx.get(f"{platform.url}/metrics", trust_env=False).status_code == 401


def test_the_figures_are_the_fleets_whichever_processes_come_and_go(new_platform, agents, namespace):
    platform = new_platform(workers=0)
    api = platform.api
    platform.apply(
        registry(), agent("quick", agents.add("quick")), agent("stuck", agents.add("stuck", hang)), namespace=namespace
    )
    assert value(api, "ctxmesh_queue_depth") == value(api, "ctxmesh_queue_oldest_seconds") == 0

    runs = [start(platform, namespace, agent=name) for name in ("quick", "quick", "quick", "stuck")]
    api.post(f"/api/runs/{runs[0]}/cancel")
    platform.server.stop()
    platform.start_server()
    assert value(api, "ctxmesh_runs_finished_total", status="cancelled") == 1
    assert value(api, "ctxmesh_queue_depth") == value(api, "ctxmesh_runs", status="queued") == 3
    assert value(api, "ctxmesh_queue_oldest_seconds") > 0
    assert value(api, "ctxmesh_workers") == 0

    first = platform.start_worker(concurrency=7, env={"CTXMESH_GRACE_SECONDS": "0"})
    eventually(lambda: agents.calls("stuck") and value(api, "ctxmesh_runs") == 1)
    eventually(lambda: value(api, "ctxmesh_worker_slots") == 7)
    assert value(api, "ctxmesh_queue_depth") == 0
    first.stop()
    assert value(api, "ctxmesh_redeliveries_total", reason="worker_stopped") == 1
    agents.add("stuck")
    platform.start_worker()
    eventually(lambda: value(api, "ctxmesh_runs_finished_total", status="succeeded") == 3)

    platform.stop_redis()
    api.post(f"/api/runs/{start(platform, namespace, agent='quick')}/cancel")
    start(platform, namespace, agent="quick")
    assert (value(api, "ctxmesh_redis_up"), value(api, "ctxmesh_queue_depth")) == (0, 1)
    eventually(lambda: value(api, "ctxmesh_runs_finished_total", status="cancelled") == 2)


def test_counts_hops_and_dead_letters(platform, agents, namespace):
    def send(call):
        headers = {"Authorization": call.headers["Authorization"]}
        for target in ("broken", "nobody"):
            platform.api.post("/api/mesh/hops", params={"target": target, "mode": "async"}, json=1, headers=headers)
        return {"output": "sent"}

    broken = agent("broken", agents.add("broken", lambda call: {}))
    sender = agent("sender", agents.add("sender", send))
    platform.apply(registry(guards={"maxDeliveries": 1}), sender, broken, namespace=namespace)
    start(platform, namespace, agent="sender")

    expected = [
        ("ctxmesh_dead_lettered_total", {"agent": "broken"}),
        ("ctxmesh_dead_letters", {"registry": "main"}),
        ("ctxmesh_routed_total", {"route": "hop"}),
        ("ctxmesh_refusals_total", {"route": "hop", "code": "unknown_target"}),
    ]
    for metric, labels in expected:
        eventually(lambda metric=metric, labels=labels: value(platform.api, metric, namespace=namespace, **labels) == 1)


def test_the_manual_lists_every_metric(platform):
    served = re.findall(r"(?m)^# TYPE (\w+)", platform.api.get("/metrics").text)
    assert set(re.findall(r"`(ctxmesh_\w+)`", (ROOT / "docs/observability.md").read_text())) == set(served)
