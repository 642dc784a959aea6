from tests.support import manifests


def test_an_editor_sees_who_changed_what_and_rolls_it_back(stage, visit):
    editor, viewer = visit("editor"), visit("viewer")
    page = f"agentdeployments/{stage.namespace}/clerk/"
    stage.apply(manifests.agent("clerk", description="Is <polite>."))
    text = editor.get(f"{page}edit/").text.partition('wrap="off">')[2].partition("</textarea>")[0]
    editor.submit(f"{page}edit/", text=text.replace("&lt;polite&gt;", "rude").replace("&quot;", '"'), seen="1")

    shown = viewer.read(f"{page}history/")
    assert f"Revision 2 current just now {editor.user} spec.description" in shown
    assert "- description: Is <polite>. + description: Is rude." in shown
    assert "Roll back" not in viewer.read(f"{page}history/?revision=1")
    assert viewer.submit(f"{page}rollback/", to="1").status_code == 403

    assert "Roll back to this" in editor.read(f"{page}history/?revision=1")
    assert "is again as it was at revision 1" in editor.act(f"{page}rollback/", to="1")
    assert "was already as it was" in editor.act(f"{page}rollback/", to="1")  # a double click
    assert "rolled back to 1" in editor.read(f"{page}history/")
    assert [editor.get(f"{page}history/?revision={each}").status_code for each in ("9", "x")] == [404, 422]


def test_the_audit_log_leads_to_the_history_of_what_was_deleted(stage, visit):
    editor, page = visit("editor"), f"agentdeployments/{stage.namespace}/echo/"
    editor.submit(f"{page}delete/")
    assert f"{page}history/" in editor.get("audit/").text
    assert "has been deleted" in editor.read(f"{page}history/")
    editor.submit(f"{page}rollback/", to="1")
    assert editor.get(page).status_code == 200
