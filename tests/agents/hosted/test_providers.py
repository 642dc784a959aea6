"""Failover, API keys and the outbound policy."""

import gzip

import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from tests.support.models import chunk, refuses, says, silence
from tests.support.stage import Stage
from tests.support.teams import stored_anywhere

WHOLE = {"choices": [{"message": {"content": "Whole."}, "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    "lapse",
    [refuses(429), refuses(500), refuses(503), [chunk(content="Half")], Response("<html>", media_type="text/html")],
    ids=["429", "500", "503", "cut short", "not a chat API"],
)
def test_the_next_provider_answers_when_one_does_not(ask, models, lapse):
    assert (
        ask(providers=[models.add("first", lapse), models.add("second", says("Here.")), models.add("third")])["output"]
        == "Here."
    )
    assert [len(models.asked(each)) for each in ("first", "second", "third")] == [1, 1, 0]


def test_a_provider_that_falls_silent_leaves_time_for_the_next(ask, models):
    providers = [models.add("first", [chunk(content="Hm"), silence]), *[models.add("second", says("Here."))] * 15]
    assert ask(providers=providers, timeoutSeconds=16)["output"] == "Here."


def test_a_bad_request_is_not_tried_elsewhere(ask, models):
    assert ask(providers=[models.add("first", refuses(400)), models.add("second")])["status"] == "failed"
    assert not models.asked("second")


def test_when_all_providers_fail_the_error_names_each(ask, models):
    broke = models.add("broke", refuses(429, code="insufficient_quota"))
    message = ask(providers=[models.add("down", refuses(502)), broke], unavailableSeconds=0)["error"]["message"]
    host = models.url.removeprefix("http://")
    assert f"down at {host} answered with the HTTP status 502; broke at {host} answered with" in message


@pytest.mark.parametrize(
    "lapse",
    [refuses(429, headers={"Retry-After": "0"}), refuses(500), refuses(502), refuses(529), [chunk(content="Half")]],
    ids=["429", "500", "502", "529", "cut short"],
)
def test_a_route_whose_failure_may_pass_is_asked_again(ask, lapse):
    assert ask(lapse, says("Now."))["output"] == "Now."


def test_a_gateway_that_does_not_stream_is_understood(ask):
    assert ask(JSONResponse(WHOLE))["output"] == "Whole."


def test_a_redirect_is_not_followed(ask, models):
    assert "307" in ask(RedirectResponse(f"{models.url}/v1/chat/completions"), says("Followed."))["error"]["message"]


def test_a_reply_is_capped_as_it_is_unpacked(ask):
    packed = Response(
        gzip.compress(b" " * 2**27, 1), headers={"Content-Encoding": "gzip"}, media_type="application/json"
    )
    assert "sent more than the limit of 64 MiB" in ask(packed)["error"]["message"]


@pytest.mark.parametrize("status", [400, 401])
def test_the_key_comes_from_its_file_and_is_stored_nowhere(stage, ask, models, status):
    key, folder = f"sk-{stage.namespace}", stage.platform.secrets_dir / stage.namespace
    folder.mkdir()
    (folder / "llm").write_text(f"\ufeff{key}\r\n")
    run = ask(providers=[{**models.add("paid", refuses(status, f"Bad: {key}")), "secretRef": "llm"}])
    assert models.asked("paid")[0].headers["authorization"] == f"Bearer {key}"
    assert str(status) in run["error"]["message"]
    assert not stored_anywhere(stage.platform, key)


def test_a_missing_key_names_its_file(stage, ask, models):
    error = ask(providers=[{**models.add("paid"), "secretRef": "llm"}])["error"]
    assert error["type"] == "platform_error"
    assert f"$CTXMESH_SECRETS_DIR/{stage.namespace}/llm" in error["message"]


def test_a_workers_environment_stays_private_and_its_denied_networks_hold(
    new_platform, agents, namespace, host, models
):
    env = dict.fromkeys(["OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"], "private")
    env |= {"OPENAI_CUSTOM_HEADERS": "X-Key: private", "http_proxy": agents.url, "no_proxy": ""}
    stage = Stage(new_platform(workers=0), agents, namespace)
    worker = stage.platform.start_worker(env=env)
    host("bot", says("Hello."), on=stage)
    assert stage.rest(stage.start_agent("bot", "Hi"))["output"] == "Hello."
    assert "private" not in str(models.asked("bot")[0].headers)

    worker.stop()
    stage.platform.start_worker(env={"CTXMESH_DENIED_NETWORKS": "127.0.0.0/8,::1/128"})
    by_name = models.url.replace("127.0.0.1", "localhost")
    host("bot", providers=[{"apiBase": f"{by_name}/v1", "model": "bot"}], on=stage)
    host("tooled", servers=[{"name": "crm", "url": f"{by_name}/mcp"}], on=stage)
    for agent in ("bot", "tooled"):
        assert "is in the denied network" in stage.rest(stage.start_agent(agent, "Hi"))["error"]["message"]
    assert len(models.asked("bot")) == 1
