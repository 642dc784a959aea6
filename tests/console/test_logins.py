import secrets
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psycopg
import pytest
from django.contrib.auth.models import User
from django.test import Client

from apps.accounts.models import AuditEntry
from tests.support.console import PASSWORD, give_password
from tests.support.waiting import eventually

LOGIN = "/admin/login/"
WRONG, THROTTLED, ADMITTED = 200, 429, 302


@pytest.fixture
def ann(db, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    return User.objects.create_user("ann", password=PASSWORD, is_staff=True)


def browser(address="192.0.2.1"):
    return Client(REMOTE_ADDR=address)


def log_in(browser, password=PASSWORD, username="ann"):
    return browser.post(LOGIN, {"username": username, "password": password}).status_code


def guess(times, address="192.0.2.1", username="ann"):
    return [log_in(browser(address), "wrong", username) for _ in range(times)]


@pytest.mark.parametrize("username", ["ann", "nobody"])
def test_the_sixth_attempt_is_refused_whether_or_not_the_user_exists(ann, username):
    assert guess(5, username=username) == [WRONG] * 5
    refused = browser().post(LOGIN, {"username": f" {username} ", "password": PASSWORD})
    assert (refused.status_code, refused["Retry-After"]) == (THROTTLED, "300")
    assert "too many attempts" in refused.text


def test_refused_attempts_do_not_prolong_the_wait(ann, monkeypatch):
    def at(seconds):
        monkeypatch.setattr("time.time", lambda: 2e9 + seconds)

    at(0)
    guess(5)
    at(299)
    assert guess(5) == [THROTTLED] * 5
    at(301)
    assert log_in(browser()) == ADMITTED


def test_a_login_clears_the_count(ann):
    guess(4)
    assert log_in(browser()) == ADMITTED
    assert guess(5) == [WRONG] * 5


def test_one_network_cannot_keep_a_user_out_of_another(ann):
    assert Counter(guess(1, f"2001:db8::{n}")[0] for n in range(22)) == {WRONG: 5, THROTTLED: 17}
    assert log_in(browser("2001:db8:1::1")) == ADMITTED


def test_many_addresses_share_a_limit_that_spares_the_users_own_browser(ann):
    own, other_users = browser(), browser()
    User.objects.create_user("bob", password=PASSWORD, is_staff=True)
    assert (log_in(own), log_in(other_users, username="bob")) == (ADMITTED, ADMITTED)
    own.post("/admin/logout/")
    assert Counter(status for n in range(1, 6) for status in guess(5, f"192.0.2.{n}")) == {WRONG: 20, THROTTLED: 5}
    assert (log_in(other_users), log_in(own)) == (THROTTLED, ADMITTED)


def test_a_known_browser_has_a_limit_too(ann):
    own = browser()
    log_in(own)
    assert [log_in(own, "wrong") for _ in range(6)] == [WRONG] * 5 + [THROTTLED]


def test_one_address_cannot_try_name_after_name(ann, settings):
    settings.ACCOUNT_RATE_LIMITS = {**settings.ACCOUNT_RATE_LIMITS, "login_address": "3/300s/key"}
    statuses = [log_in(browser(), username=name) for name in ("a", "b", "ann", "c")]
    assert statuses == [WRONG, WRONG, ADMITTED, THROTTLED]


def test_the_old_password_cannot_be_guessed_from_an_open_session(ann):
    own, new = browser(), dict.fromkeys(("new_password1", "new_password2"), "another long password")
    log_in(own)
    for old in (*["wrong"] * 5, PASSWORD):
        page = own.post("/admin/password/", {"old_password": old, **new}, follow=True)
    ann.refresh_from_db()
    assert "too many attempts" in page.text
    assert ann.check_password(PASSWORD)


def test_only_a_change_of_password_that_worked_is_in_the_audit_log(ann):
    own, new = browser(), dict.fromkeys(("new_password1", "new_password2"), "another long password")
    log_in(own)
    for old in ("wrong", PASSWORD):
        own.post("/admin/password/", {"old_password": old, **new})
    assert list(AuditEntry.objects.values_list("username", "action", "target")) == [("ann", "set_password", "User/ann")]


def test_a_burst_of_guesses_is_counted_exactly_and_holds_none_of_the_apis_threads(platform, namespace):
    platform.token(namespace)
    give_password(platform, namespace)
    csrf = secrets.token_hex(16)
    form = {"username": namespace, "password": "wrong", "csrfmiddlewaretoken": csrf}
    waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'console_cache'::regclass AND NOT granted"
    with ExitStack() as stack:
        options = {"cookies": {"csrftoken": csrf}, "timeout": 90, "trust_env": False}
        visitor = stack.enter_context(httpx.Client(base_url=platform.url, **options))
        pool = stack.enter_context(ThreadPoolExecutor(24))
        with psycopg.connect(platform.database_url) as database:
            database.execute("LOCK console_cache")  # each guess that gets a thread now keeps it
            guesses = [pool.submit(visitor.post, LOGIN, data=form) for _ in range(24)]
            eventually(lambda: platform.sql(waiting) != [(0,)])
            assert [platform.api.get("/api/whoami").status_code for _ in range(10)] == [200] * 10
            assert platform.sql(waiting) == [(1,)]
        assert Counter(each.result().status_code for each in guesses) == {WRONG: 5, THROTTLED: 19}
