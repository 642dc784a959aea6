from contextlib import ExitStack, closing
from functools import cache

import pytest
from aiohttp import web
from playwright.sync_api import expect, sync_playwright

from tests.support import manifests
from tests.support.browsing import watch
from tests.support.console import Visitor
from tests.support.programs import program
from tests.support.stage import failing
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, so does an event loop, and the ORM refuses to work beside one."""
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(scope="session")
def cookies_of(platform):
    """Logs each user in only once, since hashing a password is slow."""

    @cache
    def cookies_of(user):
        with closing(Visitor(platform, user)) as visitor:
            return [{"name": name, "value": value, "url": platform.url} for name, value in visitor.cookies.items()]

    return cookies_of


@pytest.fixture
def tab(browser, platform, namespace, cookies_of):
    """Opens a page as `page.user`, who has the role in the test's namespace alone. Options go to its context."""
    problems = []
    with ExitStack() as stack:

        def tab(role, path="", **options):
            user = f"browsing-{role}"
            platform.sql(
                "DELETE FROM registry_rolebinding USING auth_user u WHERE u.id = user_id AND username = %s", [user]
            )
            platform.token(
                user, **({"superuser": True} if role == "superuser" else {"namespace": namespace, "role": role})
            )
            context = stack.enter_context(browser.new_context(base_url=f"{platform.url}/admin/", **options))
            context.add_cookies(cookies_of(user))
            page = context.new_page()
            page.user = user
            watch(page, platform.url, problems)
            page.goto(path or ".")
            return page

        yield tab
    assert problems == []


@pytest.fixture
def visit(platform, namespace):
    """Logs a new user in, with a role in the test's namespace. `api` holds a token of theirs."""
    with ExitStack() as stack:

        def visit(role, name=None, namespace=namespace):
            user = f"{name or role}-{namespace}"
            rights = {"superuser": True} if role == "superuser" else {"namespace": namespace, "role": role}
            api = platform.http(platform.token(user, **rights))
            visitor = stack.enter_context(closing(Visitor(platform, user)))
            visitor.user, visitor.api = user, api
            return visitor

        yield visit


@pytest.fixture
def dead_letter(stage):
    """Has `sender` send a message that `receiver` fails on, and returns the letter's id."""

    def dead_letter(payload="hello", error="It broke."):
        stage.apply(manifests.registry(guards={"maxDeliveries": 1}))
        stage.agent("receiver", failing(message=error))
        stage.agent("sender", lambda call: web.Response(status=202))
        earlier = len(stage.calls("sender"))
        stage.start_agent("sender")
        headers = {"Authorization": stage.calls("sender", earlier + 1)[-1].headers["Authorization"]}
        sent = stage.api.post("/api/mesh/hops?target=receiver&mode=async", json=payload, headers=headers)
        assert sent.status_code == 202, sent.text
        letters = f"/api/namespaces/{stage.namespace}/agentregistries/main/dead-letters"
        eventually(lambda: sent.json()["messageId"] in stage.api.get(letters).text)
        return sent.json()["messageId"]

    return dead_letter
