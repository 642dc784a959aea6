"""Today's code on each release's database. The tests of one release share a platform, and each has runs of its own."""

import json
from datetime import UTC, datetime

import httpx
import pytest
from click.testing import CliRunner

from apps.runs.terms import fork_of
from ctxmesh.cli.main import main
from ctxmesh.client import Client
from tests.support.manifests import workflow
from tests.support.platform import Platform, sql, unconfigured_environment
from tests.support.stage import accepted, refusal, step
from tests.upgrades import snapshots
from tests.upgrades.cast import LARGE, ODD, Cast

SCHEMA = """
    SELECT concat_ws(' ', table_name, column_name, udt_name, is_nullable, column_default)
    FROM information_schema.columns WHERE table_schema = 'public'
    UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
    UNION SELECT conname FROM pg_constraint WHERE connamespace = 'public'::regnamespace AND contype <> 'n'
    UNION SELECT tgname FROM pg_trigger WHERE NOT tgisinternal
"""


class Upgraded:
    """An upgraded platform. A run goes by the name that it has in the snapshot's notes, or by its id."""

    def __init__(self, platform, database_url, cast, notes):
        self.platform, self.database_url, self.cast, self.notes = platform, database_url, cast, notes
        self.users = {user: platform.http(token) for user, token in notes["tokens"].items()}
        paths = [*notes["reads"], *(f"{self.path(name)}/tree" for name in notes["runs"])]
        self.before_any_worker = {path: self.get(path) for path in paths}

    def path(self, run):
        return f"/api/runs/{self.notes['runs'].get(run, run)}"

    def get(self, path, **params):
        return self.users["admin"].get(path, params=params or None).raise_for_status().json()

    def post(self, path, user="rita", headers=None, **body):
        headers = {"Content-Type": "application/json", **(headers or {})}
        return self.users[user].post(path, content=json.dumps(body), headers=headers)

    def rest(self, run):
        return self.get(self.path(run), wait=60)

    def output(self, run):
        run = self.rest(run)
        assert run["status"] == "succeeded", run
        return run["output"]

    def tree(self, run):
        return self.get(f"{self.path(run)}/tree")["results"]

    def approve(self, run, user="rita"):
        return self.post(f"{self.path(run)}/resume", user, decision="approve").status_code


@pytest.fixture(scope="module", params=snapshots.names())
def upgraded(request, migrated_postgres, tmp_path_factory):
    folder, database = tmp_path_factory.mktemp("upgrade"), f"from_{request.param}"
    url = migrated_postgres.url(database)
    with Cast(upgraded=True) as cast:
        dump, notes = snapshots.load(request.param, cast.urls, datetime.now(UTC))
        sql(migrated_postgres.url(), f'CREATE DATABASE "{database}"')
        sql(url, dump)
        env = unconfigured_environment() | {"CTXMESH_DATABASE_URL": url}
        Platform.start_process("The migration", ["migrate"], folder / "migrate.log", env).finish()
        env = {"CTXMESH_SECRET_KEY": snapshots.SECRET_KEY}
        with Platform(migrated_postgres, folder, workers=0, env=env, route=lambda _: url) as platform:
            upgraded = Upgraded(platform, url, cast, notes)
            platform.start_worker()
            yield upgraded


def only_keys_of(old, new):
    """Return `new` without the fields that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: only_keys_of(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(only_keys_of, old, new))
    return new


# What had ended, and accounts


def test_the_schema_is_that_of_a_new_database(upgraded):
    assert set(sql(upgraded.database_url, SCHEMA)) == set(upgraded.platform.sql(SCHEMA))


def test_finished_runs_their_events_and_resources_read_as_before(upgraded):
    for path, before in upgraded.notes["reads"].items():
        assert only_keys_of(before, upgraded.before_any_worker[path]) == before, path


def test_tokens_keep_their_roles_and_scopes_and_a_revoked_one_stays_so(upgraded):
    for user, before in upgraded.notes["whoami"].items():
        assert only_keys_of(before, upgraded.users[user].get("/api/whoami").json()) == before
    assert upgraded.users["gone"].get("/api/whoami").status_code == 401
    assert upgraded.users["rita"].get(upgraded.path("metered 1")).status_code == 404


def test_old_runs_are_found_by_their_team_and_an_old_fork_by_its_source(upgraded):
    def roots(**query):
        return {run["id"] for run in upgraded.get("/api/runs", root=True, **query)["results"]}

    runs = upgraded.notes["runs"]
    assert roots(team="outer") == {runs["delegation"]}
    assert roots(team="desk") == roots(conversationId=upgraded.notes["conversation"]) != set()
    forks = sql(
        upgraded.database_url, "SELECT run_id::text FROM runs_runterm WHERE term = %s", [fork_of(runs["report"])]
    )
    assert (runs["fork"],) in forks
    assert runs["fork"] in upgraded.get(upgraded.path("report"))["forkRunIds"]


def test_the_audit_log_is_kept(upgraded):
    before = upgraded.notes["audit"]
    entries = sql(upgraded.database_url, "SELECT username, action, target FROM registry_auditentry ORDER BY id")
    assert list(map(list, entries[: len(before)])) == before


def test_an_idempotency_key_still_names_its_run(upgraded):
    again = upgraded.post(
        "/api/workflows/report/runs", headers={"Idempotency-Key": "report"}, input={"items": ["a", ODD]}
    )
    assert again.json()["id"] == upgraded.notes["runs"]["report"]


@pytest.mark.parametrize("latest", [False, True], ids=["pinned", "latest"])
def test_a_finished_run_can_be_forked(upgraded, latest):
    fork = accepted(upgraded.post(f"{upgraded.path('report')}/fork", fromStep="sum", latest=latest))["id"]
    assert upgraded.rest(fork)["requiresAction"]["step"] == "sign"
    assert (upgraded.approve(fork), upgraded.approve(fork, "eddie")) == (403, 200)
    assert upgraded.output(fork) == {"signed": ["a", ODD]}
    assert [run["step"] for run in upgraded.tree(fork)[1:]] == ["sum", "sign"]


def test_a_failed_run_can_be_retried(upgraded):
    retry = accepted(upgraded.post(f"{upgraded.path('failed')}/retry"))["id"]
    assert upgraded.rest(retry)["error"] == upgraded.rest("failed")["error"]
    assert [run["step"] for run in upgraded.tree(retry)[1:]] == ["try"]


def test_a_new_run_is_not_given_an_old_pin_of_another_spec(upgraded):
    # The release took `{by: owner}` and `{}` for one spec, and named its pin after the latter.
    upgraded.post("/api/apply", "eddie", **workflow("own-refund", [step("pay", approval={})])).raise_for_status()
    run = accepted(upgraded.post("/api/workflows/own-refund/runs", input="go"))["id"]
    assert upgraded.rest(run)["requiresAction"]["by"] is None
    assert upgraded.approve(run) == 403


# What waited for a person


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("refund", "go"),
        ("own refund", "go"),
        ("reviewed", "go"),
        ("plan", {"said": "tea"}),
        ("tool", [{"id": "c0", "name": "delegate_to", "content": ODD, "isError": False}]),
        ("fork", {"signed": ["a", ODD]}),
        ("back edge", 2),
    ],
)
def test_a_question_that_was_the_owners_stays_so(upgraded, name, output):
    assert upgraded.rest(name)["requiresAction"]["by"] == "owner"
    assert upgraded.approve(name) == 200
    assert upgraded.output(name) == output


def test_a_question_that_was_for_another_editor_stays_so(upgraded):
    assert (upgraded.approve("large refund"), upgraded.approve("large refund", "eddie")) == (403, 200)
    assert upgraded.output("large refund") == "go"


def test_a_maps_gated_item_can_be_approved_within_the_maps_timeout(upgraded):
    assert upgraded.approve(upgraded.tree("patient-map")[1]["id"]) == 200
    assert upgraded.output("patient-map") == ["only"]


def test_a_maps_timeout_ends_the_wait_of_its_gated_item(upgraded):
    error = upgraded.rest("hasty-map")["error"]
    assert (error["type"], error["node"]) == ("timeout", "fan")


def test_a_tenants_quota_counts_the_old_runs_until_they_end(upgraded):
    def start():
        return upgraded.post("/api/workflows/refund/runs", "admin", namespace="metered", input="go")

    assert refusal(start()) == (429, "tenant_quota_exceeded")
    for name in ("metered 1", "metered 2"):
        upgraded.approve(name, "admin")
        assert upgraded.output(name) == "go"
    assert [start().status_code for _ in range(3)] == [202, 202, 429]


# What was under way


def test_a_map_goes_on_from_the_items_that_had_not_ended(upgraded):
    assert upgraded.output("map") == ["first", "second", "third", "fourth"]
    assert sorted(upgraded.cast.inputs("mapper")) == ["fourth", "second", "third"]


def test_a_loop_goes_on_from_its_iteration(upgraded):
    assert upgraded.output("loop") == 3
    assert [run["output"] for run in upgraded.tree("loop")[1:]] == [1, 2, 3]


def test_large_payloads_and_odd_text_are_kept(upgraded):
    assert upgraded.output("payloads") == {"got": {"odd": ODD, "large": LARGE}}


def test_a_nested_delegation_and_one_to_a_workflow_come_back(upgraded):
    from_lead, from_workflow = (result["content"] for result in upgraded.output("delegation"))
    assert ([result["content"] for result in from_lead], from_workflow) == (["a subtask"], "an errand")
    [call] = upgraded.cast.agents.calls("boss")
    assert call.body["tools"][0]["parameters"]["properties"]["sub_agent"]["enum"] == ["lead", "errand"]


def test_the_dead_workers_calls_are_made_again_under_their_keys(upgraded):
    for name in ("payloads", "delegation"):
        upgraded.output(name)
    keys = [call.headers["Idempotency-Key"] for call in upgraded.cast.agents.calls("slow")]
    assert [keys.count(key) for key in upgraded.notes["keys_in_flight"]] == [1, 1, 1]


def test_a_hosted_agent_repeats_no_tool_call_that_had_finished(upgraded):
    assert upgraded.output("hosted") == "Charged 1. Charged 2. Shipped."
    assert (upgraded.cast.tools_used, len(upgraded.cast.models.asked("clerk"))) == (["ship"], 1)


def test_a_late_answer_is_taken_with_the_old_run_token(upgraded):
    url, headers = (
        upgraded.platform.url + upgraded.path("late"),
        {"Authorization": f"Bearer {upgraded.notes['run_token']}"},
    )
    httpx.post(f"{url}/complete", json={"output": "At last."}, headers=headers, trust_env=False).raise_for_status()
    assert (upgraded.output("late"), upgraded.cast.inputs("late")) == ("At last.", [])


def test_queued_runs_say_what_they_wait_for(upgraded):
    def reason(name):
        return upgraded.before_any_worker[f"{upgraded.path(name)}/tree"]["results"][-1]["waitingFor"]["reason"]

    expected = {"retry": "retry", "redelivery": "retry", "busy": "agent_busy", "parked": "max_concurrency"}
    assert {name: reason(name) for name in (*expected, "held")} == {**expected, "held": "turn"}


def test_delayed_and_parked_runs_get_their_call(upgraded):
    assert [upgraded.output(name) for name in ("retry", "busy", "single", "parked")] == [
        "go",
        "busy",
        "single",
        "parked",
    ]
    assert sorted(upgraded.cast.inputs("single")) == ["parked", "single"]


def test_a_conversation_stays_with_the_agent_it_was_handed_to_and_answers_its_held_message(upgraded):
    assert upgraded.output("held") == "Billing on: And the tax?"
    messages = upgraded.get(f"/api/conversations/{upgraded.notes['conversation']}/messages")["results"]
    assert [(each.get("agent"), each["content"]) for each in messages] == [
        (None, "My bill?"),
        ("billing", "Billing on: My bill?"),
        (None, "And the tax?"),
        ("billing", "Billing on: And the tax?"),
    ]
    assert upgraded.cast.inputs("triage") == []


def test_a_message_is_delivered_again_under_its_id(upgraded):
    assert upgraded.output("redelivery") == {"note": "hello"}
    deliveries = upgraded.get("/api/runs", agent="inbox")["results"]
    assert [run["messageId"] for run in deliveries] == [upgraded.output("sent")] * 2


def test_a_dead_letter_can_be_redriven(upgraded):
    letters, message_id = "/api/namespaces/default/agentregistries/strict/dead-letters", upgraded.output("sent in vain")
    run = accepted(upgraded.post(f"{letters}/{message_id}/redrive"))
    assert (upgraded.output(run["id"]), run["messageId"]) == ({"note": "hello"}, message_id)
    assert upgraded.get(letters)["results"] == []


# History and replay


def test_each_resource_begins_its_history_with_what_was_stored_and_who_stored_it(upgraded):
    path = "/api/namespaces/default/workflows/report"
    [first] = upgraded.get(f"{path}/revisions")["results"]
    assert (first["revision"], first["manifest"]["spec"]) == (1, upgraded.get(path)["spec"])
    assert [first["user"], "apply", "Workflow/report"] in upgraded.notes["audit"]


def test_a_finished_run_replays_as_the_same(upgraded):
    with Client(upgraded.platform.url, upgraded.notes["tokens"]["admin"], "default") as client:
        text = json.dumps([each.as_json() for each in client.resources("workflows")])
    env = {"CTXMESH_URL": upgraded.platform.url, "CTXMESH_TOKEN": upgraded.notes["tokens"]["admin"]}
    report = json.loads(CliRunner().invoke(main, ["replay", "-f", "-", "-o", "json"], text, env, False).stdout)
    verdicts = {each["id"]: each["verdict"] for each in report["runs"]}
    assert verdicts[upgraded.notes["runs"]["report"]] == "same"
