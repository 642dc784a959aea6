from datetime import datetime, timedelta, timezone

import pytest

from tests.support.agents import hang
from tests.support.stage import accepted, refusal, step
from tests.support.teams import form_team


def found(stage, api=None, **query):
    """Return the ids that a filter lists, from pages of two."""
    ids, page = [], (api or stage.api).get("/api/runs", params={"namespace": stage.namespace, "limit": 2, **query})
    while True:
        ids += [each["id"] for each in page.raise_for_status().json()["results"]]
        if not (url := page.json()["next"]):
            return ids
        page = (api or stage.api).get(url)


def newest_first(*runs):
    return [run["id"] for run in reversed(runs)]


def test_a_root_is_found_by_its_labels_and_its_tree_and_its_forks_show_them(stage):
    labels = {"order": "A-17", "shop.example/note": 'a=b, é & "more"', "empty": ""}
    stage.workflow([step("go")])
    first = stage.rest(stage.start(labels=labels))
    others = [stage.start_agent("echo", labels={"order": "A-17", "n": str(n)}) for n in range(3)]
    fork = accepted(stage.api.post(f"/api/runs/{first['id']}/fork", json={"fromStep": "go"}))
    plain = stage.start_agent("echo")

    assert [each["labels"] for each in (first, *stage.children(first), fork, plain)] == [labels] * 3 + [{}]
    assert found(stage, label="order=A-17") == newest_first(first, *others, fork)
    assert found(stage, label=["order=A-17", "n=1"]) == [others[1]["id"]]
    assert found(stage, label=[f"{key}={value}" for key, value in labels.items()]) == newest_first(first, fork)
    assert found(stage, label="order=A-17", agent="echo", createdAfter=others[0]["createdAt"]) == newest_first(
        *others[1:]
    )
    assert found(stage, label="order=A-17", workflow="flow") == newest_first(first, fork)
    assert found(stage, label="order=A-1") == found(stage, label="n=A-17") == []
    assert found(stage, stage.client("ann", "runner"), label="order=A-17") == []


def test_runs_are_found_by_team_user_time_and_whether_they_have_ended(stage):
    stage.agent("boss", hang)
    form_team(stage, "boss", ["echo"])
    ann = stage.client("ann", "runner")
    alone = stage.rest(stage.start_agent("echo", api=ann))
    started = accepted(stage.post("/api/runs", team="crew"))
    conversation = stage.post("/api/conversations", ann, team="crew", labels={"customer": "7", "via": "web"}).json()
    messages = f"/api/conversations/{conversation['id']}/messages"
    answering, held = (
        accepted(ann.post(messages, json={"input": "Hi", "labels": each})) for each in ({}, {"via": "app"})
    )

    assert (conversation["labels"], held["labels"]) == (
        {"customer": "7", "via": "web"},
        {"customer": "7", "via": "app"},
    )
    assert found(stage, team="crew") == found(stage, finished=False) == newest_first(started, answering, held)
    assert found(stage, team="crew", label="customer=7") == newest_first(answering, held)
    assert found(stage, user=f"ann-{stage.namespace}") == newest_first(alone, answering, held)
    assert found(stage, user="nobody") == found(stage, team="none") == found(stage, createdBefore="2020-01-01") == []
    in_tokyo = datetime.fromisoformat(answering["createdAt"]).astimezone(timezone(timedelta(hours=9))).isoformat()
    assert found(stage, createdAfter=alone["createdAt"], createdBefore=in_tokyo) == [started["id"]]
    assert found(stage, finished=True) == [alone["id"]]
    for run in (held, answering, started):
        stage.cancel(run)


@pytest.mark.parametrize(
    "query",
    ["label=order", "label==x", "createdAfter=yesterday", "createdBefore=0001-01-01T00:00%2B14:00", "label=a=b&" * 33],
)
def test_a_malformed_filter_is_refused(platform, query):
    assert refusal(platform.api.get(f"/api/runs?{query}")) == (422, "invalid")


def test_malformed_labels_are_refused(stage):
    for labels in ({"a": 1}, {"a": "x" * 257}, {"a=b": "c"}, {"": "c"}, ["a"], {f"k{n}": "" for n in range(33)}):
        assert refusal(stage.post("/api/runs", agent="echo", labels=labels)) == (422, "invalid")
        assert refusal(stage.post("/api/conversations", agent="echo", labels=labels)) == (422, "invalid")
    assert stage.start_agent("echo", labels={"a": "\0" + "é" * 255})["labels"] == {"a": "\0" + "é" * 255}
