"""Signing in to the admin at a scripted issuer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.console import words
from tests.support.issuer import AUDIENCE, NAMESPACE
from tests.support.stage import Stage, step
from tests.support.waiting import eventually


@pytest.fixture
def returning(platform, issuer):
    """Return a function that signs someone in at the issuer, and gives their client and the address to come back to."""
    with ExitStack() as stack:

        def returning(name, next="", **claims):
            issuer.people[name] = claims
            client = stack.enter_context(httpx.Client(base_url=f"{platform.url}/admin/", timeout=90, trust_env=False))
            client.get("login/")
            sent = client.post("login/sso/", data={"csrfmiddlewaretoken": client.cookies["csrftoken"], "next": next})
            return client, client.get(f"{sent.headers['Location']}&name={name}").headers["Location"]

        yield returning


def test_staff_sign_in_with_a_browser_and_approve_as_the_user_that_their_api_token_is(
    browser, platform, issuer, agents, namespace
):
    stage = Stage(platform, agents, NAMESPACE)
    stage.workflow([step("refund", approval={"by": "editor"})], namespace)
    run = stage.rest(stage.start(name=namespace))
    issuer.people[namespace] = {"groups": ["staff"], "name": "Sam Staff"}
    with browser.new_context(base_url=f"{platform.url}/admin/") as context:
        page = context.new_page()
        for name in ("a-stranger", namespace):
            page.goto(f"runs/{run['id']}/")
            page.get_by_role("button", name="Use single sign-on").click()
            page.get_by_label("Name", exact=True).fill(name)
            page.get_by_role("button", name="Continue").click()
            expect(page.get_by_text("Sam Staff" if name == namespace else "was turned down")).to_be_visible()
        page.locator("button", has_text="Approve").click()
        [decision] = eventually(lambda: stage.events(run, "approval"))
    assert decision["data"]["by"] == platform.http(issuer.token(namespace)).get("/api/whoami").json()["user"]


@pytest.mark.parametrize(
    ("claims", "told"),
    [
        ({}, "no role that opens the admin"),
        ({"groups": ["staff"], "aud": AUDIENCE}, "its audience is not"),
        ({"groups": ["staff"], "exp": 1}, "expired"),
    ],
)
def test_a_guest_or_a_wrong_id_token_opens_no_session(returning, namespace, claims, told):
    client, back = returning(namespace, **claims)
    assert told in words(client.get(back, follow_redirects=True).text)
    assert client.get("").is_redirect


def test_the_way_back_works_once_in_the_browser_that_set_out_and_leads_to_no_other_site(returning, namespace):
    client, back = returning(namespace, next="https://elsewhere.test/", groups=["staff"])
    other, _ = returning(namespace, groups=["staff"])
    assert other.get(back).headers["Location"] == "/admin/login/"
    assert client.get(back).headers["Location"] == "/admin/"
    assert client.get(back).headers["Location"] == "/admin/login/"
    assert (client.get("").status_code, other.get("").status_code) == (200, 302)


def test_groups_are_asked_for_if_the_id_token_has_none(returning, issuer, namespace, monkeypatch):
    for subject, lands_on in [("someone-else", "/admin/login/"), (namespace, "/admin/")]:
        monkeypatch.setattr(issuer, "userinfo", {"sub": subject, "groups": ["clerks"]})
        client, back = returning(namespace)
        assert client.get(back).headers["Location"] == lands_on


def test_a_superuser_sees_who_a_user_is_and_can_shut_them_out_but_give_them_no_password(
    returning, visit, platform, namespace
):
    client, back = returning(namespace, groups=["staff"], email=f"{namespace}@shop.test")
    client.get(back)
    [(id,)] = platform.sql("SELECT id FROM auth_user WHERE username = %s", [f"oidc:{namespace}"])
    root = visit("superuser")
    assert f"editor in {NAMESPACE}" in root.read(f"users/?name={namespace}@shop")
    assert f"editor in {NAMESPACE}" in root.read(f"users/{id}/")
    assert "has no token or password here" in root.act(f"users/{id}/password/", password="long and unusual")
    root.act(f"users/{id}/standing/")
    assert client.get("").is_redirect


def test_sign_ins_that_wait_for_the_issuer_hold_up_no_request_and_fail_in_plain_words(
    returning, platform, issuer, namespace, monkeypatch, request
):
    people = [returning(f"{namespace}-{number}", groups=["staff"]) for number in range(10)]
    request.addfinalizer(issuer.answering.set)
    issuer.answering.clear()
    redeemed = issuer.requests.count("/token")
    with ThreadPoolExecutor(len(people)) as threads:
        waiting = [threads.submit(client.get, back, follow_redirects=True) for client, back in people]
        eventually(lambda: issuer.requests.count("/token") >= redeemed + 4)
        assert platform.api.get("/api/whoami").status_code == 200
        assert not any(each.done() for each in waiting)
        monkeypatch.setattr(issuer, "is_broken", True)
        issuer.answering.set()
    assert all("did not confirm" in each.result().text for each in waiting)
