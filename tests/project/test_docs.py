"""The manual agrees with itself and with the code."""

import re

import pytest

from tests.support.platform import ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_setting_is_in_the_manual():
    def named_in(files):
        return {name for file in files for name in re.findall(r"CTXMESH_[A-Z_]+", file.read_text())}

    source = [file for package in ("apps", "ctxmesh", "ctxmesh_project") for file in (ROOT / package).rglob("*.py")]
    assert named_in(source) - named_in(PAGES) == set()


def test_the_readmes_workflow_is_sound_and_its_mistake_is_caught(tmp_path):
    [workflow] = re.findall(r"(?s)```yaml\n(.*?)```", PAGES[0].read_text())
    arguments = ("validate", "-f", ROOT / "examples/reviews/agents.yaml", "-f", file := tmp_path / "workflow.yaml")
    file.write_text(workflow)
    assert cli(*arguments).returncode == 0
    file.write_text(workflow.replace("output.mood", "output.mod"))
    assert re.search(r"workflow.yaml:10:.*'mood'", cli(*arguments).stdout)
