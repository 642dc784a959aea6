from ctxmesh.failures import FailureType
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.visits.calls import retry_delay


def delays(jitter, **fields):
    step = Step.model_validate({"name": "a", "agentRef": "a", **fields})
    return [retry_delay(step, FailureType.TOOL_ERROR, so_far, jitter) for so_far in range(4)]


def test_the_delay_doubles_until_the_retries_are_spent():
    assert delays(0, retries=3) == [1, 2, 4, None]
    assert delays(1, retries=2, retryDelaySeconds=2) == [2.5, 5, None, None]


def test_the_delay_stops_doubling_at_an_hour():
    assert delays(0, retries=4, retryDelaySeconds=1000) == [1000, 2000, 3600, 3600]
