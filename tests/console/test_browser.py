"""The admin in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import manifests
from tests.support.browsing import press
from tests.support.stage import Gate, failing, fan, step
from tests.support.steps import ask, decision, parallel, signal, value
from tests.support.teams import answers, asks, delegate, form_team, hand_off, seat

MARKUP = '</textarea></pre></title></svg>"><img id="injected" src="x"><b>bold</b>'


@pytest.fixture
def page(tab, stage):
    return tab("editor")


def test_fix_a_workflow_start_it_approve_a_step_and_fork_the_run_that_failed(page, stage):
    topic = {"type": "object", "properties": {"topic": {"type": "string"}}}
    stage.agent("sorter", answers({"topic": "billing"}))
    stage.agent("payer", failing(message="The bank is closed."))
    steps = [
        step(
            "sort",
            "sorter",
            outputSchema=topic,
            branches=[{"when": 'steps.sort.output.topik == "billing"', "to": "pay"}],
            default="note",
        ),
        step("pay", "payr", approval=True, input={"about": "input.order + 100"}),
        step("note"),
    ]
    stage.apply(manifests.workflow("refund", steps, inputSchema={"properties": {"order": {"type": "integer"}}}))

    page.locator("#home a", has_text="refund").click()  # the home page hears of it by itself
    press(page, "Edit")
    editor = page.get_by_label("Manifest")
    expect(page.locator(".finding")).to_have_count(2)
    lines = editor.input_value().split("\n")
    marked = [lines[int(each.get_attribute("data-line")) - 1].strip() for each in page.locator(".finding").all()]
    assert marked == ['- when: steps.sort.output.topik == "billing"', "agentRef: payr"]
    expect(page.locator(".lines .unsound")).to_have_count(2)
    editor.fill(editor.input_value().replace("topik", "topic").replace("payr", "payer"))
    expect(page.locator("#review")).to_contain_text("No faults")
    press(page, "Save")
    expect(page.locator("#state")).to_have_text("sound")

    press(page, "Start")
    expect(page.get_by_label("Input")).to_have_value('{\n  "order": 0\n}')
    page.get_by_label("Input").fill('{"order": 7}')
    press(page, "Start")
    expect(page.locator(".question")).to_contain_text("Wants to run the step pay")
    expect(page.locator(".question .payload")).to_contain_text('"about": 107')
    assert stage.calls("payer") == []
    press(page, "Approve")
    expect(page.locator("#status")).to_have_text("failed")
    expect(page.locator("#error")).to_contain_text("The bank is closed.")
    expect(page.locator('[data-arrow="sort pay"]')).to_have_class(re.compile(r"\btaken"))
    expect(page.locator('[data-arrow="sort note"]')).to_have_class(re.compile("untaken"))

    stage.agent("payer", answers("paid"))
    expect(page.get_by_label("From")).to_have_value("pay")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Fork")
    expect(page.locator('[data-node="sort"]')).to_have_class(re.compile("is-reused"))
    page.get_by_role("link", name="Approvals").click()
    press(page, "Approve")
    page.get_by_role("link", name="Runs").click()
    expect(page.locator("#runs .badge")).to_have_text(["succeeded", "failed"])
    assert [call.input for call in stage.calls("sorter")] == [{"order": 7}]

    page.get_by_role("link", name="Audit log").click()
    mine = page.locator("tr", has_text=page.user).filter(has_not_text="User/")
    expect(mine.filter(has_not_text="Token/").locator("code")).to_have_text(["approve", "fork", "approve", "apply"])


def test_retry_redoes_the_item_that_failed_and_the_old_run_links_to_it(page, stage):
    stage.agent("picky", lambda call: {"output": call.input} if call.input else failing()(call))
    failed = stage.run([fan(), step("body", next="last"), step("last", "picky")], {"items": [1, 0]})
    stage.agent("picky")
    page.goto(f"runs/{failed['id']}/")
    press(page, "Retry")
    expect(page.locator("#status")).to_have_text("succeeded")
    assert (len(stage.calls("echo")), [call.input for call in stage.calls("picky")]) == (2, [1, 0, 0])
    retry = page.url
    page.goto(f"runs/{failed['id']}/")
    page.locator("div:has(> dt:text-is('Forked as')) a").click()
    expect(page).to_have_url(retry)


def test_a_question_is_answered_in_a_form_that_keeps_what_was_typed(page, stage):
    fields = {"text": {"type": "string"}, "copies": {"type": "integer", "maximum": 9}, "sign": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    question = {"name": "ask_person", "arguments": {"question": MARKUP, "schema": schema}}
    stage.agent("asker", asks(question), runtime={"ask": {}})
    run = stage.rest(stage.start_agent("asker"))
    page.goto(f"runs/{run['id']}/")
    expect(page.locator(".prompt")).to_have_text(MARKUP)
    page.get_by_label("text").fill("Dear\ncustomer")
    page.get_by_label("copies").fill("10")
    page.get_by_label("sign").select_option("Yes")
    press(page, "Answer")
    expect(page.locator(".field", has_text="copies")).to_contain_text("maximum of 9")
    page.get_by_label("copies").fill("2")
    press(page, "Answer")
    expect(page.locator("#status")).to_have_text("succeeded")
    assert stage.rest(run)["output"][0]["content"] == {"text": "Dear\ncustomer", "copies": 2, "sign": True}


def test_a_run_is_followed_live_and_its_nodes_can_be_picked(page, stage):
    usage = {"inputTokens": 1200, "outputTokens": 34, "cachedInputTokens": 1000, "costUsd": 0.0042}
    gate, last = Gate(lambda call: {"output": "first", "usage": usage}), Gate()
    stage.agent("slow", gate)
    stage.agent("slower", last)
    stage.workflow([step("one", "slow", next="two"), step("two", "slower")])
    run = stage.start()
    page.goto(f"runs/{run['id']}/")
    expect(page.locator('[data-node="one"]')).to_have_class(re.compile("is-running"))
    page.locator("#events summary").click()
    page.evaluate("window.wasNotReloaded = true")

    gate.open()
    expect(page.locator("#waterfall a.is-running")).to_contain_text("two")
    page.locator('[data-node="one"]').click()
    expect(page.locator("#output")).to_contain_text("first")
    expect(page.locator("#node")).to_contain_text("1,200 in (1,000 cached), 34 out")
    for part in ("#cost", "#node", "#waterfall"):
        expect(page.locator(part)).to_contain_text("$0.0042")
    expect(page.locator("#events table")).to_be_visible()
    assert page.evaluate("window.wasNotReloaded")

    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Cancel")
    expect(page.locator("#status")).to_have_text("cancelled")
    last.open()


def test_a_runs_graph_shows_how_far_its_bodies_have_come(page, stage):
    stage.agent("checker", failing(message="No."))
    stage.workflow(
        [
            {"name": "fan", "map": {"over": "['a', 'b']", "do": "both", "parallelism": 2, "join": "report"}},
            parallel("legal", "scan", name="both", join="sort"),
            step("legal", "echo"),
            step("scan", "checker", onError="excuse"),
            step("excuse", "echo", input={"why": "error.type"}),
            decision("sort", "item == 'a'", "edit", default="paid"),
            ask("edit"),
            signal("paid"),
            value("report", "1"),
        ]
    )
    run = stage.start()
    page.goto(f"runs/{run['id']}/")
    expected = {"both": "succeeded", "legal": "succeeded", "scan": "failed", "excuse": "succeeded"}
    expected |= {"fan": "requires_action", "edit": "requires_action", "paid": "waiting", "report": "unreached"}
    for name, status in expected.items():
        expect(page.locator(f'[data-node="{name}"]')).to_have_class(f"node is-{status}")
    expect(page.locator('[data-arrow="scan excuse"]')).to_have_class(re.compile(r"\btaken"))
    expect(page.locator('[data-node="excuse"]')).to_contain_text("2/2")
    page.locator('[data-node="excuse"]').click()
    expect(page.locator("#output")).to_contain_text("tool_error")

    page.locator("#waterfall a", has_text="both[1]").click()
    expect(page.locator("#node")).to_contain_text("both[1] body")
    page.locator("#node").get_by_role("link", name="Open").click()
    expect(page.locator('[data-node="edit"]')).to_have_class("node is-unreached")
    expect(page.locator('[data-node="paid"]')).to_have_class("node is-waiting")


def test_a_chat_with_a_team_shows_its_delegations_and_handoffs(page, stage):
    stage.agent("desk", asks(delegate("echo"), hand_off("billing")))
    stage.agent("billing", answers("It is paid."))
    form_team(stage, {"agentRef": "desk", "delegateTo": ["echo"], "transferTo": ["billing"]}, ["echo", seat("billing")])
    page.goto(f"agentteams/{stage.namespace}/crew/")
    expect(page.locator('[data-arrow="desk echo"] .line')).to_have_css("stroke-dasharray", "none")
    expect(page.locator('[data-arrow="desk billing"] .line')).not_to_have_css("stroke-dasharray", "none")
    press(page, "Chat")
    page.get_by_label("Your message").fill("Is it paid?")
    press(page, "Send")
    told = ["Is it paid?", "desk asked echo", "desk handed the conversation to billing", "It is paid."]
    expect(page.locator("#turns > *")).to_contain_text(told)


def test_markup_shows_as_text(page, stage, dead_letter):
    stage.agent("talker", answers({MARKUP: MARKUP}), description=MARKUP)
    stage.agent("breaker", failing(message=MARKUP))
    branch = {"when": f"'{MARKUP}' != ''", "to": "break"}
    run = stage.run([step("talk", "talker", branches=[branch]), step("break", "breaker")], MARKUP, description=MARKUP)
    stage.apply(manifests.workflow("unsound", [step("a", next="<b>bold</b>")]))
    stage.start(MARKUP, requireApproval=True)
    namespace = stage.namespace
    for path in (
        "",
        "approvals/",
        f"runs/?workflow={MARKUP}&x=",
        f"runs/{run['id']}/",
        f"runs/{run['id']}/?step=talk",
        f"workflows/{namespace}/flow/",
        f"workflows/{namespace}/flow/edit/",
        f"workflows/{namespace}/unsound/",
        "agentdeployments/",
        f"dead-letters/{dead_letter(MARKUP, MARKUP)}/",
        f"agentregistries/{namespace}/main/",
        f"search/?q={MARKUP}",
    ):
        page.goto(path)
        assert page.locator("#injected, b:text-is('bold')").count() == 0, path
        shown = page.locator("#content").text_content() + str(
            page.eval_on_selector_all("input", "all => all.map(each => each.value)")
        )
        assert "<b>bold</b>" in shown, path


def test_replay_an_edit_save_it_and_roll_it_back(page, stage):
    run = stage.run([step("read", next="pay"), step("pay", input={"cents": "steps.read.output.cents"})], {"cents": 5})
    page.goto(f"workflows/{stage.namespace}/flow/edit/")
    editor, findings = page.get_by_label("Manifest"), page.locator("#replay")
    press(page, "Replay")
    expect(findings).to_contain_text("1 run: 1 same")
    editor.fill(editor.input_value().replace("output.cents", "output.euros"))
    expect(findings).to_be_empty()
    press(page, "Replay")
    expect(findings).to_contain_text("1 run: pay would fail with platform_error")
    expect(findings.get_by_role("link")).to_have_attribute("href", f"/admin/runs/{run['id']}/")

    press(page, "Save")
    press(page, "History")
    expect(page.locator(".diff .added")).to_contain_text("steps.read.output.euros")
    page.get_by_role("link", name="Revision 1").click()
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Roll back to this")
    expect(page.locator(".manifest")).to_contain_text("steps.read.output.cents")

    page.goto(f"runs/{stage.children(run)[0]['id']}/")
    page.locator("#node dd a", has_text="1").click()
    expect(page.locator("#revision")).to_contain_text("name: echo")
