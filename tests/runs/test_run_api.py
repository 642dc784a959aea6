import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import manifests
from tests.support.agents import hang
from tests.support.stage import Gate, accepted, refusal, step


def streamed(response):
    return (json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line.startswith("data: "))


def listed(stage, api=None, **query):
    page = (api or stage.api).get("/api/runs", params={"namespace": stage.namespace, **query}).json()
    return [run["id"] for run in page["results"]]


def test_what_could_only_fail_is_refused_and_makes_no_run(stage):
    stage.apply(
        manifests.agent("undeployed", image="registry.example/a:1"), manifests.workflow("bad", [step("a", "nobody")])
    )
    stage.workflow([step("a")], inputSchema={"type": "object", "required": ["message"]})
    stage.workflow([step("a", "undeployed")], name="stalled")
    inline = {"registryRef": "main", "steps": [step("a", next="nowhere")]}
    assert refusal(stage.post("/api/workflows/flow/runs", input={})) == (422, "invalid_input")
    assert refusal(stage.post("/api/workflows/bad/runs")) == (422, "unsound")
    assert refusal(stage.post("/api/workflows/stalled/runs")) == (422, "no_endpoint")
    assert refusal(stage.post("/api/workflows/flaw/runs")) == (404, "not_found")
    assert refusal(stage.post("/api/workflows/runs", spec=inline)) == (422, "unsound")
    assert refusal(stage.post("/api/runs", agent="echo", team="both")) == (422, "invalid")
    assert refusal(stage.post("/api/runs", agent="echo", scopes=["root"])) == (403, "scope_not_held")
    assert listed(stage) == []


def test_an_inline_spec_runs(stage):
    run = accepted(stage.post("/api/workflows/runs", spec={"registryRef": "main", "steps": [step("a")]}, input=[1]))
    assert (stage.rest(run)["output"], run["workflow"]) == ([1], None)


def test_racing_requests_with_one_key_make_one_run(stage):
    def start(input):
        return stage.post("/api/runs", headers={"Idempotency-Key": stage.namespace}, agent="echo", input=input)

    with ThreadPoolExecutor(8) as pool:
        ids = {accepted(response)["id"] for response in pool.map(start, [1] * 8)}
    assert [*ids] == listed(stage)
    assert refusal(start(2)) == (409, "idempotency_conflict")


def test_wait_answers_with_the_run_as_it_is_when_the_time_is_up(stage):
    stage.agent("slow", hang)
    run = stage.start_agent("slow")
    stage.calls("slow", at_least=1)
    assert stage.api.get(f"/api/runs/{run['id']}?wait=0.1").json()["status"] == "running"
    assert refusal(stage.api.get(f"/api/runs/{run['id']}?wait=soon")) == (422, "invalid")


def test_runs_are_listed_newest_first_and_filtered(stage):
    first = stage.run([step("a")])
    [child], second = stage.children(first), stage.rest(stage.start(conversationId="c1"))
    assert listed(stage, root="true") == listed(stage, workflow="flow") == [second["id"], first["id"]]
    assert listed(stage, agent="echo")[1:] == [child["id"]]
    assert listed(stage, conversationId="c1", root="true") == [second["id"]]
    assert (len(listed(stage, status="succeeded")), listed(stage, status="running")) == (4, [])


def test_a_stream_is_live_resumes_after_an_id_and_ends_with_the_run(stage):
    stage.agent("held", gate := Gate())
    stage.workflow([step("a", "held", next="b"), step("b")])
    run = stage.start()
    url, accept = f"/api/runs/{run['id']}/events", {"Accept": "text/event-stream"}
    with stage.api.stream("GET", url, headers=accept) as response:
        before = [event for _, event in zip(range(4), streamed(response), strict=False)]
    with stage.api.stream("GET", url, headers={**accept, "Last-Event-ID": "4"}) as response:
        gate.open()
        after = list(streamed(response))
    assert before + after == stage.events(run)
    assert stage.get(run)["status"] == "succeeded"


def test_a_sub_runs_tree_and_events_hold_only_what_is_below_it(stage):
    stage.workflow([step("inner")], name="nested")
    run = stage.run([step("a", next="b"), {"name": "b", "workflowRef": "nested"}])
    _, nested, inner = stage.children(run)
    assert stage.children(nested) == [inner]
    assert {event["runId"] for event in stage.events(nested)} == {nested["id"], inner["id"]}


@pytest.mark.parametrize(("method", "suffix"), [("GET", ""), ("GET", "/tree"), ("GET", "/events"), ("POST", "/cancel")])
def test_anothers_run_looks_like_none_to_a_runner_and_to_a_stranger(stage, method, suffix):
    owner, other = stage.client("ann", "runner"), stage.client("bob", "runner")
    stranger = stage.platform.http(stage.platform.token("stranger", "another", "editor"))
    run = stage.start_agent("echo", api=owner)
    none = owner.request(method, f"/api/runs/{uuid.uuid4()}{suffix}")
    assert owner.request(method, f"/api/runs/{run['id']}{suffix}").status_code == 200
    for api in (other, stranger):
        response = api.request(method, f"/api/runs/{run['id']}{suffix}")
        assert (response.status_code, response.json(), listed(stage, api)) == (404, none.json(), [])


def test_a_viewer_sees_every_run_and_controls_none(stage):
    viewer, run = stage.client("vic", "viewer"), stage.start_agent("echo")
    assert listed(stage, viewer) == [run["id"]]
    assert refusal(viewer.post(f"/api/runs/{run['id']}/cancel")) == (403, "forbidden")
    assert refusal(stage.post("/api/runs", viewer, agent="echo")) == (403, "forbidden")


def test_every_list_of_runs_is_cut_by_bytes_and_next_leads_on(stage):
    stage.workflow([step("a", approval=True)])
    editor = stage.client("eve", "editor")
    runs = [stage.rest(stage.start("x" * 2_200_000)) for _ in range(2)]
    stage.rest(stage.decide(done := stage.rest(stage.start("x" * 2_200_000))).json())

    def sizes(url):
        page = editor.get(url).json()
        return [len(page["results"]), *(sizes(page["next"]) if page["next"] else ())]

    assert sizes("/api/runs") == [1] * 4
    assert sizes("/api/approvals") == [1] * len(runs)
    assert sizes(f"/api/runs/{done['id']}/tree") == [1, 1]
