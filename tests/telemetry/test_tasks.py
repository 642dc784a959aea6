from apps.kubernetes.tasks import sync_policies
from apps.telemetry import tracing


def test_a_task_that_has_no_run_is_placed_under_none():
    tracing._place_under_run(sync_policies, [])
    assert sync_policies.request.get("traceparent") is None
