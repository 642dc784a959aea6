"""What a caller may be told of its callee's reply."""

import pytest

from ctxmesh import jsontext
from ctxmesh.engine.mesh.results import TransientFailure, judge
from ctxmesh.guardrails import Guardrails

GUARDRAILS = Guardrails.parse({"patternDenylist": [{"name": "key", "pattern": "secret"}]})


def judged(status, body):
    return judge("b", status, jsontext.dumps(body), GUARDRAILS)


@pytest.mark.parametrize("status", [200, 202, 401, 403, 429, 500, 502])
@pytest.mark.parametrize(
    "body",
    [
        "secret",
        {"output": {"secret": 1}},
        {"output": 1, "extra": "secret", "usage": {"secret": 1, "inputTokens": "secret"}},
        {"error": {"type": "secret"}},
        {"error": {"type": "tool_error", "message": "secret"}},
        {"error": {"code": "secret", "message": "fine"}},
        {"error": {"code": "role_denied", "message": "secret", "details": ["secret"]}},
    ],
)
def test_no_part_of_a_reply_gets_past_the_callees_guardrails(status, body):
    assert "secret" not in repr(judged(status, body))


@pytest.mark.parametrize(("status", "code"), [(401, "invalid_envelope"), (403, "role_denied")])
def test_a_refusal_by_the_callees_launcher_reaches_the_caller(status, code):
    answer = judged(status, {"error": {"code": code, "message": "Not you."}})
    assert (answer.status, answer.body["error"]["code"], answer.failure) == (status, code, code)
    assert answer.body["error"]["message"].endswith("Not you.")


@pytest.mark.parametrize("status", [408, 429, 502, 503, 504])
def test_an_outage_is_a_passing_status_that_names_no_failure(status):
    assert isinstance(judged(status, {"error": {"type": "overloaded"}}), TransientFailure)
    assert judged(status, {"error": {"type": "timeout"}}).failure == "timeout"
