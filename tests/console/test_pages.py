"""What the pages say and do, over HTTP."""

import json
import re
from html import unescape

import pytest

from apps.console import sections
from tests.support import manifests
from tests.support.agents import echo
from tests.support.platform import cli
from tests.support.stage import failing, fan, step
from tests.support.teams import Talk, answers, asks, delegate, form_team


@pytest.fixture
def editor(visit):
    return visit("editor")


def open_editor(visitor, path):
    html = visitor.get(path).raise_for_status().text
    text = unescape(re.search(r"(?s)<textarea[^>]*>\n(.*)</textarea>", html)[1])
    return text, re.search(r'name="seen" value="(.*)"', html)[1]


def test_a_large_map_is_folded_around_the_item_that_failed(stage, editor):
    stumbles = {44: failing()}
    stage.agent("picky", lambda call: stumbles.pop(call.input, echo)(call))
    steps = [fan(join="tidy"), step("body", "picky", retries=1, retryDelaySeconds=0), step("tidy")]
    run = stage.run(steps, {"items": list(range(45))}, budget={"maxTotalSpawns": 100})
    html = editor.get(f"runs/{run['id']}/").text
    assert re.findall(r"<b>(\w+(?:\[\d+\])?)</b>", html) == ["flow", *(f"body[{n}]" for n in (*range(19), 44)), "tidy"]
    assert "picky · 45/45" in html

    fold = unescape(re.search(r'href="/admin/([^"]*)"[^>]*><span class="name">26 more of body', html)[1])
    assert re.findall(r"body\[(\d+)\]", editor.read(fold)) == [str(n) for n in (*range(45), 44)]


def test_a_failed_run_opens_on_the_node_where_it_began_with_each_attempt(stage, editor):
    stage.agent("flaky", failing(message="No answer from the bank."))
    stage.workflow([step("pay", "flaky", retries=2, retryDelaySeconds=0)], "inner")
    run = stage.run([{"name": "nested", "workflowRef": "inner"}])
    page = editor.read(f"runs/{run['id']}/")
    assert "It began in flaky." in page
    assert "Attempts 1 2 3" in page
    assert "Error: tool_error No answer from the bank." in page


def test_the_inbox_shows_a_plan_as_a_graph_and_a_tool_call_with_its_arguments(stage, editor):
    stage.agent("planner", answers({"steps": [{"name": "only", "agentRef": "echo"}]}))
    stage.agent(
        "boss", asks(delegate("echo", "wire 5 EUR")), runtime={"toolPolicy": {"requireApproval": ["delegate_to"]}}
    )
    form_team(stage, "boss", ["echo"])
    started = editor.submit(f"agentdeployments/{stage.namespace}/planner/start/", input='"go"', gated="on")
    plan, tool = stage.rest({"id": started.headers["Location"].split("/")[-2]}), stage.rest(stage.start_agent("boss"))
    assert 'data-node="only"' in editor.get("approvals/").text
    assert re.search("Wants to run a plan of 1 step.*Wants to call delegate_to.*wire 5 EUR", editor.read("approvals/"))

    assert "asks something else" in editor.act(f"runs/{tool['id']}/decide/", decision="approve", question="0")
    for run, decision in ((plan, "deny"), (tool, "approve")):
        editor.submit(f"runs/{run['id']}/decide/", decision=decision, question=run["requiresAction"]["id"])
    assert [stage.rest(each)["status"] for each in (plan, tool)] == ["cancelled", "succeeded"]
    assert "Nothing waits" in editor.read("approvals/")


def test_a_form_sent_twice_starts_one_run_and_bad_input_starts_none(stage, editor):
    stage.workflow([step("go")], inputSchema={"type": "object", "required": ["order"]})
    path = f"workflows/{stage.namespace}/flow/start/"
    for text, cause in (("{oops", "is not valid JSON"), ('{"ordre": 1}', "does not fit")):
        refused = editor.submit(path, input=text)
        assert (refused.status_code, cause in refused.text, text in unescape(refused.text)) == (422, True, True)
    assert len({editor.submit(path, input='{"order": 1}', once="k").headers["Location"] for _ in "12"}) == 1
    assert len(stage.api.get(f"/api/runs?namespace={stage.namespace}&root=true").json()["results"]) == 1


def test_the_examples_make_a_sound_whole(stage, editor):
    stage.api.delete(f"/api/namespaces/{stage.namespace}/agentregistries/main")
    for section in (sections.REGISTRIES, sections.AGENTS, sections.WORKFLOWS, sections.TEAMS):
        path = f"new/{section.kind.plural}/"
        assert f"created. {section.example_name} sound" in editor.act(path, text=open_editor(editor, path)[0])


@pytest.mark.parametrize("section", sections.BY_KIND.values(), ids=sections.BY_KIND)
def test_each_kind_can_be_made_from_its_example_listed_and_deleted(namespace, visit, section):
    visitor = visit("editor" if section.kind.namespaced else "superuser")
    text, _ = open_editor(visitor, f"new/{section.kind.plural}/")
    page = visitor.submit(f"new/{section.kind.plural}/", text=text).headers["Location"].removeprefix("/admin/")
    assert " created." in visitor.read(page)
    assert page in visitor.get(f"{section.kind.plural}/").text
    assert open_editor(visitor, f"{page}edit/")[0] == text
    assert "is deleted" in visitor.act(f"{page}delete/")
    assert visitor.get(page).status_code == 404


def test_the_editor_stores_nothing_that_is_malformed_and_overwrites_no_one_unasked(stage, editor):
    stage.workflow([step("go")])
    path, stored = f"workflows/{stage.namespace}/flow/edit/", f"/api/namespaces/{stage.namespace}/workflows/flow"
    text, seen = open_editor(editor, path)
    for wrong, told in (
        (text.replace("agentRef", "agentRf"), "Line 10 spec.steps[0].agentRf unknown field (did you mean 'agentRef'?)"),
        (text.replace("  registryRef", "\tregistryRef"), "Line 7 a tab is used to indent"),
        ("", "there is no manifest here"),
    ):
        assert told in editor.act(path, text=wrong, seen=seen)
    assert stage.api.get(stored).json()["metadata"]["generation"] == 1

    stage.workflow([step("theirs")])
    conflict = editor.submit(path, text=text, seen=seen)
    assert (conflict.status_code, "theirs" in stage.api.get(stored).text) == (409, True)
    editor.submit(path, text=text, seen=re.search(r'name="seen" value="(.*)"', conflict.text)[1])
    assert "theirs" not in stage.api.get(stored).text


def test_the_editor_warns_of_what_a_change_would_break(stage, editor):
    stage.workflow([step("go")])
    moved = json.dumps(manifests.agent("echo", namespace=stage.namespace, registry="elsewhere"))
    assert f"Saving makes {stage.namespace}/flow unsound." in editor.act("review/", text=moved)


def test_what_kubernetes_owns_is_read_only_and_shows_its_sync_state(stage, editor):
    page = f"agentdeployments/{stage.namespace}/echo/"
    assert "In Kubernetes Not mirrored" in editor.read(page)
    text, seen = open_editor(editor, f"{page}edit/")
    sync = {"status": "False", "reason": "NameConflict", "message": "It is taken.", "observedGeneration": 1}
    query = "UPDATE registry_agentdeployment SET origin = 'kubernetes', sync = %s WHERE namespace = %s"
    stage.platform.sql(query, [json.dumps(sync), stage.namespace])
    assert "NameConflict It is taken." in editor.read(page)
    assert "not synced" in editor.read("agentdeployments/")
    assert "Edit" not in editor.read(page)
    assert "change it with kubectl" in editor.act(f"{page}edit/", text=f"{text}  role: reviewer\n", seen=seen)


def test_a_spec_from_a_newer_version_breaks_no_page(stage, editor):
    stage.workflow([step("go")])
    query = "UPDATE {} SET spec = %s WHERE namespace = %s"
    for table in ("workflows_workflow", "registry_agentdeployment"):
        stage.platform.sql(query.format(table), [json.dumps({"newer": True}), stage.namespace])

    for plural, name in (("workflows", "flow"), ("agentdeployments", "echo")):
        assert name in editor.read(f"{plural}/")
        assert "cannot read its spec" in editor.read(f"{plural}/{stage.namespace}/{name}/")
    assert "kind: AgentRegistry" in open_editor(editor, f"agentregistries/{stage.namespace}/main/edit/")[0]


def test_a_large_approval_is_left_out_of_the_lists_and_shown_whole_on_its_card(stage, editor):
    stage.workflow([step("go", approval=True)])
    large = "x" * 50_000 + "the end"
    for text in ("small", large):
        stage.rest(stage.start({"text": text}))

    for page in ("", "runs/"):
        assert "Wants to run the step go" in editor.read(page)
        assert "Wants approval for a large request" in editor.read(page)
    assert large in editor.read("approvals/")


def test_a_registry_shows_who_may_call_whom(stage, editor):
    stage.apply(manifests.registry(rolePolicy=[{"from": "orchestrator", "to": ["worker"]}]))
    stage.agent("boss", role="orchestrator")
    html = editor.get(f"agentregistries/{stage.namespace}/main/").text
    assert re.findall(r'<td class="is-\w+" title="(.*?)"', html) == [
        "boss to echo: allowed",
        "echo to boss: role_denied",
    ]


def test_dead_letters_are_listed_redriven_and_discarded(stage, editor, visit, dead_letter):
    first, second = dead_letter({"order": 1}), dead_letter({"order": 2})
    assert "Dead letters All 2" in editor.read(f"agentregistries/{stage.namespace}/main/")
    assert '"order" : 1' in editor.read(f"dead-letters/{first}/")
    assert visit("viewer").submit(f"dead-letters/{first}/discard/").status_code == 403

    stage.agent("receiver", allowedCallers=["echo"])
    assert "does not accept calls" in editor.act(f"dead-letters/{first}/redrive/")
    stage.agent("receiver")
    delivery = editor.submit(f"dead-letters/{first}/redrive/").headers["Location"].split("/")[-2]
    assert stage.rest({"id": delivery})["output"] == {"order": 1}
    assert "No dead letters." in editor.act(f"dead-letters/{second}/discard/")
    assert re.findall(r"(\w+) DeadLetter/", editor.read("audit/")) == ["discard", "redrive"]


def test_lists_go_on_page_by_page_without_a_gap(stage, editor):
    names = [f"agent-{n:02}" for n in range(60)]
    stage.apply(*map(manifests.agent, names))
    first = editor.get("agentdeployments/?name=agent-").text
    second = editor.get("agentdeployments/" + unescape(re.search(r'rel="next" href="(.*?)"', first)[1])).text
    assert re.findall(r"<b>(.*?)</b>", first + second) == names
    assert 'rel="next"' not in second


def test_text_that_a_page_cannot_hold_shows_as_its_escape(stage, editor):
    odd = "a\0b\ud800c\u202ed"
    stage.agent("odd", answers(odd))
    talk = Talk(stage, agent="odd")
    run = talk.say("x" * 30_000)
    for path in (f"runs/{run['id']}/", f"conversations/{talk.id}/"):
        assert r"a\u0000b\ud800c\u202ed" in editor.read(path)
        assert "Only the start is shown." in editor.read(path)
    assert "Send" not in editor.read(f"conversations/{talk.id}/")  # the page offers that only to its owner
    assert editor.get(f"runs/{run['id']}/json/").json()["output"] == odd


def test_a_bad_address_gets_a_4xx(visit):
    root = visit("superuser")
    expected = {
        "runs/?status=nope": 422,
        "runs/?parentId=1": 422,
        "runs/?cursor=forged": 422,
        "runs/?workflow=%00": 422,
        "runs/?workflow=%00&workflow=": 422,
        "search/?q=%00": 422,
        "workflows/nowhere/nothing/": 404,
        f"users/{10**30}/": 404,
        "runs/not-an-id/": 404,
    }
    assert {path: root.get(path).status_code for path in expected} == expected


def test_graph_prints_a_stored_team(stage):
    form_team(stage, "echo", ["other"])
    printed = cli("graph", "team/crew", "-n", stage.namespace, env=stage.platform.env).stdout
    assert "s0 -->|delegates| s1" in printed


def test_a_retrys_graph_tells_the_branches_that_were_reused_from_those_that_ran_again(stage, visit):
    stage.agent("checker", failing())
    both = {"name": "both", "parallel": {"do": ["legal", "read"]}}
    steps = [both, step("legal"), step("read", next="scan"), step("scan", "checker")]
    failed = stage.run(steps, budget={"maxFanOut": 1})
    retried = stage.rest(stage.api.post(f"/api/runs/{failed['id']}/retry").json())
    html = visit("viewer").get(f"runs/{retried['id']}/").text
    shown = {name: status for status, name in re.findall(r'class="node is-(\w+)" data-node="(\w+)"', html)}
    assert shown == {"both": "failed", "legal": "reused", "read": "reused", "scan": "failed"}


def test_the_owner_of_a_conversation_sees_the_turns_that_an_editor_sent(stage, visit, editor):
    stage.agent("echo")
    owner = visit("runner")
    talk = Talk(stage, owner.api, agent="echo")
    run = stage.rest(talk.post("A word from support", editor.api).json())
    page = owner.get(f"conversations/{talk.id}/").text
    assert "A word from support" in page
    assert f"runs/{run['id']}/" not in page  # the run itself is the editor's
