"""Failover, API keys and the outbound policy."""

import gzip

import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from apps.agents.hosted import faults
from tests.support.models import calls, chunk, refuses, says, silence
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


def test_a_provider_that_refuses_its_key_or_lacks_the_model_is_passed_over_and_its_reason_is_told(stage, ask, models):
    refusing = [models.add(f"m{status}", refuses(status, f"Reason {status}.")) for status in (401, 402, 403, 404)]
    run = ask(providers=[*refusing, models.add("last", says("Here."))])
    assert run["output"] == "Here."
    told = [each["data"]["message"] for each in stage.events(run, "failover")]
    assert [
        f"status {status}: Reason {status}" in each for status, each in zip((401, 402, 403, 404), told, strict=True)
    ] == [True] * 4
    assert "404: Reason 404" in ask(providers=refusing)["error"]["message"]


@pytest.mark.parametrize(
    ("name", "added"), [("gemini-3-pro", "skip_thought_signature_validator"), ("deepseek-v4-pro", "reasoning_content")]
)
def test_a_compatible_server_that_takes_over_gets_what_it_requires_of_a_tool_turn(ask, models, name, added):
    first = models.add("first", [chunk(reasoning="Private."), *calls(("nothing", {}))], refuses(503))
    assert ask(providers=[first, models.add(name, says("Here."))])["output"] == "Here."
    turn = str(models.asked(name)[0].messages[2])
    assert (added in turn, "Private" in turn) == (True, False)


def test_a_provider_that_takes_over_sees_no_call_id_twice(ask, models):
    first = models.add("first", *[calls(("nothing", {}))] * 2, refuses(503))
    ask(providers=[first, models.add("second", says("Here."))])
    assert len({each["tool_call_id"] for each in models.asked("second")[0].messages if each["role"] == "tool"}) == 2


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
    assert f"down at {host} answered with the HTTP status 502: No; broke at {host} answered with" in message


@pytest.mark.parametrize(
    "lapse",
    [refuses(429, headers={"Retry-After": "0"}), refuses(500), refuses(502), refuses(529), [chunk(content="Half")]],
    ids=["429", "500", "502", "529", "cut short"],
)
def test_a_route_whose_failure_may_pass_is_asked_again(ask, lapse):
    assert ask(lapse, says("Now."))["output"] == "Now."


def test_a_gateway_that_does_not_stream_is_understood(ask):
    assert ask(JSONResponse(WHOLE))["output"] == "Whole."


def test_a_server_that_refuses_to_be_asked_for_token_counts_is_not(ask, models):
    detail = [{"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}]
    assert ask(JSONResponse({"message": {"detail": detail}}, 422), says("Now."))["output"] == "Now."
    assert ["stream_options" in each.body for each in models.asked("bot")] == [True, False]


def test_a_web_page_is_not_waited_out(ask, models):
    error = ask(Response("<html>", media_type="text/html"))["error"]
    assert ("web page (check its apiBase)" in error["message"], len(models.asked("bot"))) == (True, 1)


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


@pytest.mark.parametrize(
    "shown", ["sk-proj-0123456789abcdefWXYZ", "sk-proj-********WXYZ.", "'****WXYZ'", "0123456789abc…"]
)
def test_a_quoted_reason_shows_no_part_of_the_key(shown):
    assert faults.quote(f"Wrong key:\n{shown} Renew it.", "sk-proj-0123456789abcdefWXYZ") == "Wrong key: … Renew it"
