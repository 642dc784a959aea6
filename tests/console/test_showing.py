"""What the pages show is true, in headless Chromium."""

import re

from playwright.sync_api import expect

from tests.support import manifests
from tests.support.agents import echo, hang
from tests.support.browsing import log_in, press
from tests.support.console import give_password
from tests.support.models import calls, refuses, says
from tests.support.stage import Gate, Stage, accepted, failing, fan, step
from tests.support.steps import ask, asking, decision, parallel, signal, value, wait
from tests.support.teams import asks, delegate, form_team
from tests.support.waiting import eventually


def node(page, name):
    return page.locator(f'[data-node="{name}"]')


def pick(page, name):
    node(page, name).locator(".name").click()
    expect(node(page, name)).to_have_attribute("aria-current", "true")
    return page.locator("#node")


def test_a_map_counts_all_its_items_and_leads_to_the_one_that_failed(stage, tab):
    last, others = Gate(failing(message="No price.")), Gate()
    stage.agent("picky", lambda call: (echo if call.input < 24 else last if call.input == 24 else others)(call))
    steps = [value("note", "'hi'", next="fan"), fan(parallelism=4, join="tidy"), step("body", "picky"), step("tidy")]
    stage.workflow(steps, budget={"maxTotalSpawns": 500})
    run = stage.start({"items": list(range(500))})
    stage.calls("picky", 28)
    page = tab("viewer", f"runs/{run['id']}/")
    expect(node(page, "fan")).to_contain_text("24/500")

    last.open()
    expect(page.locator("#status")).to_have_text("failed")
    expect(pick(page, "fan")).to_contain_text("No price.")
    expect(page.locator(".tally a")).to_have_text(["1 failed", "3 cancelled", "24 succeeded", "472 not started"])
    page.get_by_role("link", name="3 cancelled").click()
    expect(page.locator("#error")).to_contain_text("cancelled")
    expect(pick(page, "tidy")).to_contain_text("The run did not come to this step.")
    expect(pick(page, "note").locator("#output")).to_contain_text("hi")

    stage.agent("picky", hang)
    retry = accepted(stage.api.post(f"/api/runs/{run['id']}/retry"))
    eventually(lambda: len(stage.children(retry)) == 4)
    stage.cancel(retry)
    page.reload()
    page.get_by_role("link", name=f"{retry['id'][-8:]} cancelled").click()
    expect(pick(page, "fan").locator(".tally a")).to_have_text(["4 cancelled", "24 reused", "472 not started"])
    expect(pick(page, "note")).to_contain_text("It did not run again.")
    expect(page.locator("#output")).to_contain_text("hi")
    others.open()


def test_a_cancelled_maps_timeline_shows_what_was_cut_short(stage, tab):
    held = Gate()
    stage.agent("slow", lambda call: (echo if call.input < 22 else held)(call))
    stage.workflow([fan(parallelism=2), step("body", "slow")], budget={"maxTotalSpawns": 30})
    run = stage.start({"items": list(range(30))})
    stage.calls("slow", 24)
    stage.cancel(run)
    held.open()
    page = tab("viewer", f"runs/{run['id']}/")
    expect(page.locator("#waterfall a.is-cancelled b")).to_have_text(["flow", "body[22]", "body[23]"])
    expect(page.locator(".fold")).to_have_text("4 more of body…4 succeeded")
    expect(node(page, "body")).to_have_class("node is-cancelled")


def test_a_step_that_one_early_item_of_many_came_to_shows_as_reached(stage, tab):
    steps = [fan(), decision("body", "item == 0", "rare", default="usual"), value("rare", "'one'"), step("usual")]
    run = stage.run(steps, {"items": list(range(25))}, budget={"maxTotalSpawns": 25})
    page = tab("viewer", f"runs/{run['id']}/")
    expect(pick(page, "rare").locator("h2")).to_have_text("rare[0] value succeeded")
    expect(pick(page, "usual")).to_contain_text(re.compile(r"24 succeeded.*Within\s*body\[24]", re.DOTALL))


def test_every_request_can_be_found_and_each_decision_stays_at_its_step(stage, tab):
    gated = [step("pay", approval=True, next="last"), step("last", approval=True)]
    stage.workflow([fan(parallelism=4, completion="any", join="pay"), step("body", approval=True), *gated], "payouts")
    run = stage.start({"items": [0, 1, 2, 3]}, "payouts")
    eventually(lambda: len(asking(stage, run)) == 4)
    page = tab("editor")
    expect(page.locator("#home .entry", has_text="item 3")).to_contain_text("in payouts")
    page.goto(f"runs/{run['id']}/")
    expect(page.locator("#more-questions")).to_contain_text("the first 3 of 4")
    page.get_by_role("link", name="Show them all").click()
    expect(page.locator(".question > header")).to_contain_text(["In payouts"] * 4)

    for count, verdict, reason in ((4, "Approve", "Known."), (1, "Approve", "Fine."), (1, "Deny", "No receipt.")):
        page.get_by_label("Reason").nth(count - 1).fill(reason)
        page.get_by_role("button", name=verdict).last.click()
        expect(page.get_by_text(re.compile("You (approved|denied)"))).to_be_visible()
        eventually(lambda: stage.get(run)["status"] != "waiting")
        page.goto(f"runs/{run['id']}/")
    for name, told in (("body", "approved.*Known."), ("pay", "approved.*Fine."), ("last", "denied.*No receipt.")):
        expect(pick(page, name).locator(".decided")).to_have_text(re.compile(f"{page.user} {told}", re.DOTALL))
    expect(page.locator("#output")).to_have_count(0)
    expect(node(page, "body")).to_have_class("node is-succeeded")


def test_an_agents_run_reads_as_its_turns_with_who_approved_a_call(stage, tab):
    policy = {"toolPolicy": {"requireApproval": ["delegate_to"]}}
    stage.agent("boss", asks(delegate("echo", "wire 5 EUR")), runtime=policy)
    form_team(stage, "boss", ["echo"])
    run = stage.rest(stage.start_agent("boss"))
    page = tab("viewer", f"runs/{run['id']}/")
    expect(page.locator(".turn.by-tool .badge")).to_have_text("not yet made")
    stage.decide(run, reason="It is small.").raise_for_status()
    expect(page.locator("#status")).to_have_text("succeeded")
    expect(page.locator(".decided")).to_contain_text("admin approved the call of delegate_to")
    page.locator(".turn.by-tool summary").click()
    page.get_by_role("link", name="Show its sub-run").click()
    expect(page.locator("#node h2")).to_contain_text("echo")
    expect(page.locator(".decided")).to_have_count(0)


def test_a_retry_of_a_hosted_agent_leads_back_to_the_attempt_that_it_carries_on_from(stage, models, tab):
    helps = calls(("delegate_to", delegate("echo")["arguments"]))
    providers = [models.add("boss", helps, refuses(400), says("Done."))]
    stage.apply(manifests.manifest("ModelRoute", "boss", None, {"providers": providers}))
    stage.apply(manifests.agent("boss", model={"routeRef": "boss"}))
    form_team(stage, "boss", ["echo"])
    stage.workflow([step("a", "boss", retries=1, retryDelaySeconds=0)])
    first, second = (run for run in stage.children(stage.rest(stage.start())) if run["agent"] == "boss")
    page = tab("viewer", f"runs/{second['id']}/")
    expect(page.locator("#transcript")).to_contain_text("with the results of 1 tool call.")
    expect(page.get_by_role("link", name="an earlier attempt")).to_have_attribute("href", re.compile(first["id"]))


def test_a_waiting_run_says_what_for_and_takes_its_signal_once(stage, tab):
    schema = {"type": "object", "properties": {"cents": {"type": "integer", "minimum": 1}}, "required": ["cents"]}
    paid = signal("paid", "payment", outputSchema=schema, next="again")
    stage.workflow([parallel("paid", "nap"), paid, signal("again", "payment"), wait("nap", {"seconds": 7200})])
    run = stage.start()
    viewer, stale, page = (tab(role, f"runs/{run['id']}/") for role in ("viewer", "editor", "editor"))
    expect(viewer.locator("#attention")).to_contain_text("Waits for the signal payment at the step paid")
    expect(viewer.locator("#attention .notice")).to_have_text(re.compile(r"nap is waiting\s+until .* UTC, in 2 h"))
    expect(viewer.locator("#attention form")).to_have_count(0)
    stale.get_by_label("cents").fill("7")

    page.get_by_label("cents").fill("0")
    press(page, "Send the signal")
    expect(page.locator(".field")).to_contain_text("minimum of 1")
    page.get_by_label("cents").fill("250")
    press(page, "Send the signal")
    expect(pick(page, "paid").locator("#output")).to_contain_text("250")
    expect(page.locator("#attention")).to_contain_text("at the step again")
    press(stale, "Send the signal")
    expect(stale.get_by_text("That step no longer waits")).to_be_visible()
    expect(stale.locator(".draft .payload")).to_have_text("7")  # set aside, and not put into the later wait's form
    assert len(stage.events(run, "signal")) == 1

    page.goto("audit/")
    expect(page.locator("tr", has_text="signal: payment")).to_contain_text("workflow: flow")


def test_failures_count_from_when_they_ended_and_are_charted(stage, tab):
    stage.agent("paid", lambda call: failing()(call) if call.input == "no" else {"output": 1, "usage": {"costUsd": 2}})
    stage.workflow([step("go", "paid")])
    stage.workflow([ask("go")], "slow", timeoutSeconds=0.1)
    late, long_ago, *_ = (stage.rest(stage.start(input)) for input in ("no", "no", "yes", "yes"))
    timed_out = stage.start(name="slow")
    eventually(lambda: stage.get(timed_out)["status"] == "expired")
    age = "UPDATE runs_run SET created_at = now() - interval '3 days', finished_at = now() - %s::interval WHERE id = %s"
    stage.platform.sql(age, ["1 hour", late["id"]])
    stage.platform.sql(age, ["2 days", long_ago["id"]])

    page = tab("viewer")
    page.get_by_role("link", name="2 Failed in 24 hours").click()
    expect(page.locator("#runs .badge")).to_have_text(["expired", "failed"])
    page.goto(f"workflows/{stage.namespace}/flow/")
    expect(page.locator(".success figcaption")).to_contain_text("50% succeeded, 2 of 4")
    expect(page.locator(".cost figcaption")).to_contain_text("$4.00 in all, $2.00 a run")
    page.locator('.success a[title*="0 of 2"]').click()
    expect(page.locator("#runs .badge")).to_have_text(["failed", "failed"])
    page.goto(f"agentdeployments/{stage.namespace}/paid/")
    expect(page.locator(".success figcaption")).to_contain_text("2 of 4")
    expect(tab("runner", f"workflows/{stage.namespace}/flow/").locator("#trend")).to_have_count(0)


def test_a_registry_clears_its_dead_letters_and_a_deletion_names_what_breaks(stage, tab, dead_letter):
    dead_letter()
    stage.workflow([step("go", "receiver")], "inner")
    stage.workflow([{"name": "go", "workflowRef": "inner"}], "outer")
    stage.workflow([step("go")], "apart")
    stage.apply(manifests.workflow("unsound", [step("go", "receiver", next="nowhere")]))
    registry = f"agentregistries/{stage.namespace}/main/"
    expect(tab("viewer", registry).locator("#letters button")).to_have_count(0)
    page = tab("editor", registry)
    expect(page.locator("#letters button")).to_have_text(["Discard", "Redrive"])
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Discard")
    expect(page.get_by_text("No dead letters.")).to_be_visible()
    page.goto("audit/")
    expect(page.locator("tr", has_text="discard")).to_contain_text("sender: sender, receiver: receiver")

    page.goto(f"agentdeployments/{stage.namespace}/receiver/")
    press(page, "Delete")
    expect(page.locator("#broken .entry b")).to_have_text(["inner", "outer"])
    press(page, "Delete")
    expect(page.get_by_text("The agent receiver is deleted.")).to_be_visible()


def test_a_lost_worker_is_marked_and_its_backlog_shown(new_platform, agents, browser):
    platform = new_platform(env={"CTXMESH_LEASE_SECONDS": "1"})
    stage = Stage(platform, agents, "shop")
    with browser.new_context(base_url=f"{platform.url}/admin/") as context:
        page = context.new_page()
        give_password(platform, "admin")
        page.goto("workers/")
        log_in(page, "admin")
        expect(page.locator("#workers .badge")).to_have_text(["alive"])
        platform.workers[0].kill()
        for _ in range(2):
            stage.start_agent("echo")
        expect(page.locator("#workers .badge")).to_have_text(["lost"])
        expect(page.locator("#workers td.figure")).to_have_text(["0", "0"])
        expect(page.locator("#backlog td")).to_contain_text(["shop", "2"])

        platform.start_worker()
        eventually(lambda: platform.sql("SELECT 1 FROM runs_worker WHERE slots = 0 AND lease_ends_at < now()"))
        expect(page.locator("#backlog")).to_contain_text("No run waits")
        expect(page.locator("#workers .badge")).to_have_text(["alive", "lost"])
