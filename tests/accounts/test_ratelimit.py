import socket

import pytest

from apps.accounts import ratelimit
from apps.core import redis
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def two_a_minute(settings, monkeypatch):
    settings.RATE_LIMIT = 2
    monkeypatch.setattr(ratelimit, "_paused_until", 0.0)


def statuses(api, count):
    return [api.get("/api/whoami").status_code for _ in range(count)]


def test_a_token_past_its_limit_gets_429_and_its_users_other_tokens_do_not(api_as):
    busy, calm = api_as("ann"), api_as("ann")
    assert statuses(busy, 2) == [200, 200]
    refused = busy.get("/api/whoami")
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "rate_limited")
    assert 1 <= int(refused["Retry-After"]) <= 60
    assert statuses(calm, 1) == [200]


def test_the_count_starts_again_with_the_next_window(api, monkeypatch):
    monkeypatch.setattr(ratelimit, "WINDOW_MILLISECONDS", 300)
    eventually(lambda: statuses(api, 1) == [429])
    eventually(lambda: statuses(api, 1) == [200])


def test_zero_turns_the_limit_off(api, settings):
    settings.RATE_LIMIT = 0
    assert statuses(api, 3) == [200] * 3


def test_requests_pass_while_redis_is_silent_and_only_the_first_waits_for_it(api, settings, request, caplog):
    request.addfinalizer(redis.client.cache_clear)
    redis.client.cache_clear()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings.REDIS_URL = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        assert statuses(api, 4) == [200] * 4
    assert caplog.text.count("Redis did not answer") == 1
