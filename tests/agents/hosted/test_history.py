"""What is left out of a request that does not fit a model's context."""

import json

import pytest

from apps.agents.hosted.history import halved
from tests.support.models import calls, refuses, says
from tests.support.teams import Talk, form_team


@pytest.mark.parametrize(
    ("sizes", "kept"),
    [([10] * 6, [3, 4, 5]), ([10, 10, 9000, 10], [0, 1, 3]), ([10, 900, 900, 900], [0, 3]), ([10], []), ([], [])],
)
def test_the_oversized_and_the_oldest_go_first(sizes, kept):
    assert sorted(halved(dict(enumerate(sizes)))) == kept


def small_context(then):
    """It words an overflow as llama.cpp does."""
    overflow = "request (9001 tokens) exceeds the available context size (4096 tokens), try increasing it"
    return lambda asked: refuses(400, overflow) if len(json.dumps(asked.messages)) > 5000 else then(asked)


def test_an_oversized_message_fails_only_its_own_turn(stage, host, models):
    host("bot", small_context(lambda asked: says("Yes.")))
    talk = Talk(stage, agent="bot")
    first, long, last = (talk.say(each) for each in ("I am Ann", "x" * 9000, "Sorry"))
    assert [each["status"] for each in (first, long, last)] == ["succeeded", "failed", "succeeded"]
    assert "exceeds the available context size" in long["error"]["message"]
    assert [each["content"] for each in models.asked("bot")[-1].messages[1:]] == ["I am Ann", "Yes.", "Sorry"]
    [event] = talk.events("history_trimmed")
    assert (event["messages"], event["toolResults"]) == (1, 0)


def test_an_oversized_result_is_left_out_of_every_later_turn_and_the_model_is_told(stage, host, models):
    def model(asked):
        member = ["wordy", "echo", None][len(asked.results)]
        return calls(("delegate_to", {"sub_agent": member, "task": "short"})) if member else says("Done.")

    stage.agent("wordy", lambda call: {"output": "x" * 9000})
    host("boss", small_context(model))
    form_team(stage, "boss", ["wordy", "echo"])
    run = stage.rest(stage.start_agent("boss", "go"))
    assert (run["output"], len(models.asked("boss"))) == ("Done.", 4)
    left_out, kept = models.asked("boss")[-1].results
    assert (left_out.startswith("(The call was made, but its result is left out"), kept) == (True, "short")
    assert [each["data"]["toolResults"] for each in stage.events(run, "history_trimmed")] == [1]


def test_an_image_that_is_refused_fails_only_its_own_turn(stage, host):
    host("bot", lambda asked: refuses(400, "Bad image.") if "image_url" in str(asked.messages) else says("Yes."))
    talk = Talk(stage, agent="bot")
    images = [[{"type": "image_url", "image_url": {"url": url}}] for url in ("data:image/png;base64,AAAA", "cat.png")]
    assert [talk.say(each)["status"] for each in (*images, "Sorry")] == ["failed", "failed", "succeeded"]


@pytest.mark.parametrize(
    "overflow",
    [
        refuses(400, code="context_length_exceeded"),
        refuses(400, "prompt is too long: 200001 tokens > 200000 maximum"),
        refuses(413),
        refuses(429, "Request too large for small on tokens per min (TPM): Limit 30000, Requested 30001."),
    ],
    ids=["code", "message", "413", "429"],
)
def test_an_overflow_is_known_however_it_is_worded(stage, host, overflow):
    host("bot", lambda asked: overflow if "long" in str(asked.messages) else says("Yes."))
    talk = Talk(stage, agent="bot")
    assert [talk.say(each)["status"] for each in ("long", "short")] == ["failed", "succeeded"]


def test_a_provider_with_a_larger_context_takes_an_input_that_the_first_cannot(ask, models):
    providers = [models.add("small", small_context(None)), models.add("large", says("Read."))]
    assert ask(providers=providers, input="x" * 9000)["output"] == "Read."
