"""A callee's credential does not come back to its caller."""

import pytest

from ctxmesh.engine.mesh.results import judge
from ctxmesh.guardrails import Guardrails

SECRET = "ab/cd+ef0123456789="
ESCAPED = rb"ab\/cd\u002Bef0123456789="


@pytest.mark.parametrize(
    ("credential", "content", "told"),
    [
        (SECRET, b'{"output": {"%s": ["key %s"]}}' % (ESCAPED, ESCAPED), {"output": {"…": ["key …"]}}),
        ("k3y", b'{"error": {"message": "Bad: k3y"}}', {"error": {"type": "agent_error", "message": "Bad: …"}}),
        ("k3y", b'{"output": "I got Bearer k3y"}', {"output": "I got …"}),
        ("test", b'{"output": "the latest news"}', {"output": "the latest news"}),
    ],
    ids=["behind escapes", "a short one in an error", "a short one in its header", "a short one by chance"],
)
def test_a_credential_is_taken_out_of_a_reply(credential, content, told):
    assert judge("callee", 200, content, Guardrails(), credential=credential).body == told
