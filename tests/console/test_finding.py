"""Labelling, finding and erasing runs in the admin."""

from tests.support.teams import Talk, form_team, start_team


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
