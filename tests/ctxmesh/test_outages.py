import aiohttp
import pytest

from ctxmesh import dialing, outages
from ctxmesh.outbound import DeniedAddress


def test_the_back_off_doubles_up_to_its_ceiling_and_adds_a_quarter_at_most():
    assert [outages.backoff(failures, 1, 5, 0) for failures in (1, 2, 3, 4, 10_000)] == [1, 2, 4, 5, 5]
    assert outages.backoff(2, 1, 5, 1) == 2.5


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"error": {"type": "timeout"}}, True),
        ({"error": {"type": "rate_limit_error"}}, False),
        ({"error": {"type": ["timeout"]}}, False),
        ({"error": "timeout"}, False),
        ([], False),
    ],
)
def test_only_one_of_the_seven_types_is_the_agents_own_verdict(body, expected):
    assert outages.names_failure(body) is expected


def test_a_denied_address_does_not_pass_as_a_refused_connection_does():
    assert dialing.is_transient(aiohttp.ClientConnectorError(None, ConnectionRefusedError()))
    assert not dialing.is_transient(aiohttp.ClientConnectorError(None, DeniedAddress("denied")))
