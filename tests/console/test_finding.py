"""Labelling, finding and erasing runs in the admin."""

import re

from playwright.sync_api import expect

from tests.support.stage import Stage, failing, step
from tests.support.teams import Talk, form_team, start_team
from tests.support.waiting import eventually


def test_the_search_and_the_list_find_runs_by_label_team_user_and_time(stage, visit):
    ann, editor, order = visit("runner", "ann"), visit("editor"), f"A&{stage.namespace}"
    stage.agent("member")
    form_team(stage, "echo", ["member"])
    form = f"agentdeployments/{stage.namespace}/echo/start/"
    assert "as key=value" in ann.act(form, input="1", labels="order")
    labelled = ann.submit(form, input="1", labels=f" order = {order}\r\nitems=2\r\n").headers["Location"].split("/")[-2]
    other = start_team(stage)["id"]

    def listed(path, visitor=editor, **query):
        page = visitor.get(path, params=query).raise_for_status().text
        return [each for each in (labelled, other) if f"/runs/{each}/" in page]

    assert f"order {order} items 2" in editor.read(f"runs/{labelled}/")
    assert [listed("search/", q=text) for text in (f"order={order}", order, ann.user)] == [[labelled]] * 3
    assert listed("search/", q="crew") == listed("runs/", team="crew") == [labelled, other]
    assert listed("runs/", label=[order, "items=2", ""], user=ann.user, createdAfter="2020-01-01T00:00") == [labelled]
    assert listed("runs/", createdBefore="2020-01-01T00:00") == listed("search/", visit("runner"), q=order) == []


def test_a_run_and_a_conversation_are_erased_from_their_pages(stage, visit):
    editor, viewer = visit("editor"), visit("viewer")
    run, talk = stage.rest(stage.start_agent("echo")), Talk(stage, agent="echo", labels={"customer": "7"})
    talk.say("Hello")
    assert "customer 7" in viewer.read(f"conversations/{talk.id}/")
    for page in (f"runs/{run['id']}/", f"conversations/{talk.id}/"):
        assert ("Erase" in editor.read(page), "Erase" in viewer.read(page)) == (True, False)
        assert viewer.submit(f"{page}erase/").status_code == 403
        assert " is erased." in editor.act(f"{page}erase/")
        assert editor.get(page).status_code == 404
    audit = editor.get("audit/", params={"action": "erase"}).text
    assert (f"Run/{run['id']}" in audit, f"/runs/{run['id']}/" in audit) == (True, False)


def test_what_a_page_prints_leads_back_to_it_from_the_search_box(tab, stage, dead_letter):
    run, talk, letter = stage.run([step("go")]), Talk(stage, agent="echo"), dead_letter()
    [child], namespace = stage.children(run), stage.namespace
    page = tab("viewer")
    for text, path in {
        run["id"][-8:].upper(): f"runs/{run['id']}/",
        run["traceId"]: f"runs/{run['id']}/",
        f"DeadLetter/{letter}": f"dead-letters/{letter}/",
    }.items():
        page.get_by_label("Search").fill(f" {text} ")
        page.keyboard.press("Enter")
        expect(page).to_have_url(f"{stage.platform.url}/admin/{path}")

    spec = stage.platform.sql("SELECT left(spec_hash, 8) FROM runs_run WHERE id = %s", [run["id"]])[0][0]
    for text, path in {
        child["id"][-8:]: f"runs/{child['id']}/",
        f"00-{run['traceId']}-{'1' * 16}-01": f"runs/{run['id']}/",
        f"spec {spec}": f"runs/{run['id']}/",
        talk.id[-8:]: f"conversations/{talk.id}/",
        f"{namespace}/main": f"agentregistries/{namespace}/main/",
        "Workflow/FLO": f"workflows/{namespace}/flow/",
    }.items():
        found = page.request.get("search/", params={"q": text})
        assert found.url.endswith(path) or f'href="/admin/{path}"' in found.text(), text


def test_filters_take_parts_of_names_offer_those_known_and_say_which_left_nothing(tab, stage):
    stage.workflow([step("go")], "refund-large")
    stage.rest(stage.start(name="refund-large"))
    stage.workflow([step("go")], "refund")
    stage.rest(stage.start(name="refund"))
    page = tab("viewer", "runs/")
    workflow, names = page.get_by_label("Workflow"), page.locator("#runs td b")
    assert workflow.evaluate("box => [...box.list.options].map(each => each.value)") == ["refund", "refund-large"]
    for text, found in {"FUND": ["refund", "refund-large"], f"{stage.namespace}/Refund": ["refund"]}.items():
        workflow.fill(text)
        workflow.press("Enter")
        expect(names).to_have_text(found)

    page.goto(f"runs/?namespace={stage.namespace}&workflow=large&createdBefore=2020-01-01")
    expect(page.locator(".emptied")).to_have_text("Before 2020-01-01 leaves no runs. Remove it")
    page.get_by_role("link", name="Remove it").click()
    expect(names).to_have_text(["refund-large"])
    page.goto("runs/?agent=ech")
    page.locator(".emptied").get_by_role("link", name="Sub-runs too").click()
    expect(names).to_have_text(["echo", "echo"])


def test_every_list_takes_what_its_rows_show(stage, visit, dead_letter):
    stage.agent("member")
    form_team(stage, "echo", ["member"], "help-desk")
    form_team(stage, "echo", ["member"], "front-desk")
    elsewhere = Stage(stage.platform, stage.agents, f"{stage.namespace}-2")  # a whole name there hides no part here
    elsewhere.agent("send")
    form_team(elsewhere, "echo", ["send"], "desk")
    root, namespace, letter, talk = visit("superuser"), stage.namespace, dead_letter(), Talk(stage, team="help-desk")
    answer = talk.say("Hello")
    prefix = root.api.headers["Authorization"].removeprefix("Bearer ")[:16]
    for path, shown in {
        f"dead-letters/?registry={namespace}/main&id={letter[-8:]}&createdAfter=2020-01-01": letter[-8:],
        f"dead-letters/?namespace={namespace}&agent=SEND": letter[-8:],
        f"conversations/?namespace={namespace}&team=DESK&username=ADM&id={talk.id[-8:]}": talk.id[-8:],
        f"audit/?target={namespace}/Help&action=app&createdAfter=2020-01-01T00:00": "AgentTeam/help-desk",
        f"agentteams/?name={namespace}/DESK": "help-desk",
        f"runs/?namespace={namespace}&team=DESK&user=ADM": answer["id"][-8:],
        f"tokens/?user=User/{root.user.upper()}&id={prefix}": prefix,
        f"users/?name={root.user.upper()}": root.user,
    }.items():
        assert re.search(f"(?s)<td.*{shown}.*</table>", root.get(path).raise_for_status().text), path
        assert "absent leaves no" in root.read(f"{path}&name=absent&id=absent&target=absent"), path
    assert root.get("audit/?createdAfter=soon").status_code == 422


def test_the_list_has_nested_approvals_and_every_run_that_did_not_succeed(stage, visit):
    viewer = visit("viewer")
    stage.workflow([step("go", approval=True)], "inner")
    stage.workflow([{"name": "nested", "workflowRef": "inner"}])
    stage.start()
    failed = stage.answer_of(failing())
    eventually(lambda: "inner nested in flow needs approval" in viewer.read("runs/?status=requires_action"))
    for after, is_listed in (("2020-01-01T00:00:30Z", True), ("2999-01-01", False)):
        assert (failed["id"][-8:] in viewer.read(f"runs/?status=unsuccessful&finishedAfter={after}")) is is_listed


def test_long_names_leave_every_table_readable(tab, stage):
    name = "x" * 63
    stage.agent(name, failing(message="The bank is closed. " * 5), description="It pays. " * 20)
    stage.rest(stage.start_agent(name))
    page = tab("viewer")
    for path in ("audit/", "runs/", "tokens/", f"agentdeployments/{stage.namespace}/{name}/"):
        page.goto(path)
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 720})
            expect(page.locator("td").first).to_be_visible()
            assert max(page.locator("tr").evaluate_all("rows => rows.map(row => row.offsetHeight)")) < 160, path
            assert page.locator("thead").first.bounding_box()["height"] < 50, path
            assert page.evaluate("document.documentElement.scrollWidth") == width, path
        if "/x" not in path:
            assert page.locator("section.card").evaluate("card => card.scrollWidth - card.clientWidth") == 0, path
