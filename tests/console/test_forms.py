"""In Chromium, a form loses nothing that was typed, acts once, and overwrites nothing unseen."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import manifests
from tests.support.browsing import log_in, press
from tests.support.console import PASSWORD
from tests.support.stage import Gate, failing, step
from tests.support.steps import ask
from tests.support.waiting import eventually


def stored(stage, path):
    return stage.api.get(f"/api/namespaces/{stage.namespace}/{path}").json()


def runs(stage):
    return stage.api.get(f"/api/runs?namespace={stage.namespace}&root=true").json()["results"]


def rewrite(box, old, new):
    box.fill(box.input_value().replace(old, new))
    return box.input_value()


def test_every_form_that_acts_carries_its_key():
    templates = (Path(__file__).parents[2] / "apps/console/templates").rglob("*.html")
    lacking = [each.name for each in templates if re.search(r"{% csrf_token %}(?!{% once %})", each.read_text())]
    assert lacking == ["login.html"]


def test_a_draft_outlasts_back_a_conflict_a_refusal_a_new_login_and_a_deletion(tab, stage):
    stage.workflow([step("go")], description="first")
    page = tab("editor", f"workflows/{stage.namespace}/flow/edit/")
    box = page.get_by_label("Manifest")
    mine = rewrite(box, "first", "mine")
    page.get_by_role("link", name="Approvals").click()
    stage.workflow([step("go")], description="theirs")
    page.go_back()
    expect(box).to_have_value(mine)
    expect(page.locator(".lines")).to_contain_text("description: mine")
    press(page, "Save")
    expect(page.locator(".conflict h2")).to_contain_text("admin changed Workflow/flow")
    expect(page.locator(".conflict :is(.removed, .added)")).to_contain_text(["first", "theirs"])
    assert stored(stage, "workflows/flow")["spec"]["description"] == "theirs"

    mistyped = rewrite(box, "agentRef", "agentRf\u2066")
    press(page, "Save anyway")
    expect(page.locator(".notice.is-failed")).to_contain_text("Nothing was saved")
    expect(box).to_have_value(mistyped)
    page.reload()
    expect(box).to_have_value(mistyped)

    box.fill(mine)
    stage.api.delete(f"/api/namespaces/{stage.namespace}/workflows/flow")
    page.context.clear_cookies()
    press(page, "Save")
    expect(page.get_by_text("Your login had ended")).to_be_visible()
    log_in(page, page.user)
    expect(box).to_have_value(mine)
    press(page, "Save")
    expect(page.locator(".conflict h2")).to_contain_text("admin deleted Workflow/flow")
    press(page, "Save anyway", click_count=2)
    expect(page.locator(".description")).to_have_text("mine")

    press(page, "Edit")
    rewrite(box, "mine", "an afterthought")
    page.reload()
    press(page, "Drop the draft")
    expect(box).to_have_value(mine)


def test_a_login_and_a_new_password_take_a_double_click_and_a_logout_drops_the_drafts(tab, visit):
    user, page = visit("editor").user, tab("editor", "new/workflows/")
    page.context.clear_cookies()
    page.reload()
    log_in(page, user, click_count=2)
    page.get_by_label("Manifest").fill("a draft")
    page.locator("#logout-form").evaluate("form => form.requestSubmit()")
    page.wait_for_function("() => !document.getElementById('console') && sessionStorage.length === 0")

    page.goto("password/")
    log_in(page, user)
    page.locator("[name=old_password]").fill(PASSWORD)
    for name in ("new_password1", "new_password2"):
        page.locator(f"[name={name}]").fill("long enough 123")
    press(page, "Change", click_count=2, delay=30)
    expect(page).to_have_url(re.compile("password/done/$"))


def test_checks_agree_with_save_and_a_taken_name_is_a_conflict(tab, stage):
    page = tab("editor", f"agentregistries/{stage.namespace}/main/edit/")
    box, checks = page.get_by_label("Manifest"), page.locator("#review")
    text = box.input_value()
    box.fill(f"{text}  registryId: other\n")
    expect(checks).to_contain_text("is immutable")
    box.fill(f"{text}---\n{text}  guards: {{maxDeliveries: 2}}\n")
    expect(checks).to_contain_text("is given twice")

    page.goto("new/agentdeployments/")
    stage.apply(manifests.agent("my-agent", description="theirs"))
    press(page, "Save")
    expect(page.locator(".conflict h2")).to_contain_text("my-agent exists already: admin saved it")
    expect(page.locator(".conflict .removed", has_text="theirs")).to_be_visible()
    assert stored(stage, "agentdeployments/my-agent")["spec"]["description"] == "theirs"


def test_a_stale_page_neither_rolls_back_nor_deletes(tab, stage):
    stage.agent("echo", description="second")
    page = tab("editor", f"agentdeployments/{stage.namespace}/echo/history/?revision=1")
    page.on("dialog", lambda dialog: dialog.accept())
    stage.agent("echo", description="third")
    press(page, "Roll back to this")
    expect(page.locator(".conflict .added")).to_contain_text("third")
    page.goto(f"agentdeployments/{stage.namespace}/echo/deletion/")
    stage.agent("echo", description="fourth")
    press(page, "Delete")
    expect(page.locator(".conflict .added")).to_contain_text("fourth")
    assert stored(stage, "agentdeployments/echo")["spec"]["description"] == "fourth"


def test_a_superusers_forms_keep_their_user_and_act_once(tab, stage, visit):
    other, name = visit("superuser", "other"), f"ann-{stage.namespace}"
    page = tab("superuser", "users/")
    page.get_by_label("Username").fill(other.user)
    press(page, "New user")
    expect(page.get_by_text("is taken, so no user was made")).to_be_visible()
    page.get_by_label("Username").fill(name)
    press(page, "New user", click_count=2)
    expect(page.locator(".heading h2")).to_have_text(name)
    person = page.url

    page.goto("tokens/")
    form = page.locator("form", has_text="New token")
    form.get_by_label("User").fill(name)
    form.get_by_label("Scopes").fill('"bad"')
    press(page, "New token")
    expect(page.get_by_text("The token is malformed")).to_be_visible()
    expect(form.get_by_label("User")).to_have_value(name)
    form.get_by_label("Scopes").fill("read")
    press(page, "New token", click_count=2)
    expect(page.locator("#issued")).to_be_visible()
    page.reload()
    expect(form.get_by_label("Scopes")).to_have_value("")
    query = "SELECT count(*) FROM registry_token t JOIN auth_user u ON u.id = user_id WHERE username = %s"
    assert stage.platform.sql(query, [name]) == [(1,)]

    page.goto(person)
    other.submit(f"{person}standing/")
    page.get_by_label("Superuser").check()
    press(page, "Save")
    expect(page.locator(".conflict h2")).to_contain_text(f"{other.user} changed {name}")
    expect(page.locator(".conflict .added")).to_contain_text("deactivated")
    assert stage.platform.sql("SELECT is_active OR is_superuser FROM auth_user WHERE username = %s", [name]) == [
        (False,)
    ]


def test_a_form_that_arrives_twice_at_once_counts_once(stage, visit, dead_letter):
    root, letter = visit("superuser"), dead_letter()
    stage.agent("receiver")
    gated, failed = stage.run([step("go", approval=True)]), stage.answer_of(failing())
    forms = {
        f"runs/{gated['id']}/decide/": {"decision": "approve", "question": gated["requiresAction"]["id"]},
        f"dead-letters/{letter}/redrive/": {},
        f"runs/{failed['id']}/erase/": {},
        f"agentdeployments/{stage.namespace}/echo/chat/": {},
        f"agentdeployments/{stage.namespace}/solo/delete/": {"seen": "1"},
    }
    with ThreadPoolExecutor() as pool:
        for path, fields in forms.items():
            first, second = (
                each.result() for each in [pool.submit(root.submit, path, once="k", **fields) for _ in "12"]
            )
            assert first.headers["Location"] == second.headers["Location"], path
            assert (first.cookies["ctxmesh_done"], second.cookies["ctxmesh_done"]) == ("k", "k"), path
    assert ['id="issued"' in root.submit("tokens/", once="k", user=root.user).text for _ in "12"] == [True, False]


def test_a_start_and_an_answer_are_kept_until_they_count(tab, stage):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    stage.workflow([ask("edit") | {"outputSchema": schema}])
    page = tab("editor", f"workflows/{stage.namespace}/flow/start/")
    page.get_by_label("Input").fill('{\n  "a": 1,\n}')
    press(page, "Start")
    expect(page.locator(".notice.is-failed")).to_contain_text("is not valid JSON")
    rewrite(page.get_by_label("Input"), ",", "")
    press(page, "Start", click_count=2)

    page.get_by_label("text").fill("Dear\ncustomer")
    [run] = runs(stage)
    page.context.clear_cookies(name="sessionid")
    press(page, "Answer")
    log_in(page, page.user)
    expect(page.get_by_label("text")).to_have_value("Dear\ncustomer")
    stage.decide(run, "deny")
    press(page, "Answer")
    expect(page.locator(".draft .payload")).to_have_text("Dear\ncustomer")

    page.goto(f"runs/{run['id']}/decide/")
    expect(page.locator("#console")).to_contain_text("Nothing was done")


@pytest.mark.parametrize("width", [1280, 390])
def test_no_button_takes_cancels_place_and_a_fork_asks_first(tab, stage, width):
    stage.agent("slow", gate := Gate(failing()))
    stage.workflow([step("go", "slow")])
    page, asked = tab("editor", f"runs/{stage.start()['id']}/"), []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    page.set_viewport_size({"width": width, "height": 720})
    cancel = page.get_by_role("button", name="Cancel")
    place = eventually(cancel.bounding_box)  # it has none in the moment when the page is refreshed
    gate.open()
    expect(page.get_by_role("button", name="Fork")).to_be_enabled()
    under_the_pointer = "at => document.elementFromPoint(at.x + at.width / 2, at.y + at.height / 2)"
    assert page.evaluate(f"{under_the_pointer}.closest('button:enabled')?.textContent", place) is None
    expect(cancel).to_be_disabled()
    press(page, "Fork")
    assert (len(asked), len(runs(stage))) == (1, 1)


def test_a_chat_follows_the_answer_and_keeps_a_message_that_was_not_sent(tab, stage):
    stage.agent("talker", lambda call: {"output": "line\r\n" * 60 + f"after {call.input}"})
    page = tab("editor", f"agentdeployments/{stage.namespace}/talker/")
    press(page, "Chat")
    box = page.get_by_label("Your message")
    expect(box).to_be_focused()
    for text in ("one", "two"):
        box.fill(text)
        press(page, "Send", click_count=2)
        expect(page.locator(".by-agent").last).to_contain_text(f"line after {text}")
        page.wait_for_function("() => scrollY > 0 && document.body.scrollHeight - scrollY - innerHeight < 5")
        expect(box).to_be_focused()
        expect(box).to_have_value("")

    page.route("**/send/", lambda route: (route.fetch(), route.abort()), times=1)  # it counts, but the answer is lost
    box.fill("three")
    box.press("Enter")
    expect(page.locator("#unsent")).to_be_visible()
    box.press("Enter")
    expect(box).to_have_value("")
    assert [each["input"] for each in runs(stage)] == ["three", "two", "one"]

    stage.api.delete(f"/api/namespaces/{stage.namespace}/agentdeployments/talker")
    box.fill("four")
    box.press("Enter")
    expect(page.get_by_text("Your message was not sent")).to_be_in_viewport()
    expect(box).to_have_value("four")
