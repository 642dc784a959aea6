"""Reading an agent's reply."""

import pytest

from ctxmesh.engine.agents import replies


def test_a_token_count_may_be_written_with_a_decimal_point():
    reply = replies.parse({"output": 1, "usage": {"inputTokens": 2.0, "outputTokens": 3}})
    assert (repr(reply.usage.input_tokens), reply.usage.output_tokens) == ("2", 3)


@pytest.mark.parametrize("count", [2.5, -1, True, "2", 1e300])
def test_a_token_count_is_a_whole_number(count):
    with pytest.raises(replies.Malformed, match="a whole number"):
        replies.parse({"output": 1, "usage": {"inputTokens": count}})
