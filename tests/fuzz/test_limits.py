"""Each stated limit refuses, under a cap on the API's memory. `benchmarks.refusals` times the same requests."""

import pytest

from tests.fuzz.oversized import REQUESTS, prepare


@pytest.fixture(scope="module")
def api(sealed):
    prepare(sealed)
    return sealed.api


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_past_a_limit_is_refused_and_told_the_limit(api, name):
    path, body, status, words = REQUESTS[name]
    response = api.post(path, content=body())
    assert response.status_code == status, response.text[:500]
    assert words in response.json()["error"]["message"]
    assert len(response.content) < 256 * 1024
