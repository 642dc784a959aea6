from hypothesis import given, settings
from hypothesis import strategies as st

from apps.runs.dispatch import fairness
from apps.runs.dispatch.fairness import SlotUsage


@settings(derandomize=True)
@given(st.integers(1, 2000))
def test_a_full_worker_refuses_the_flood_and_has_a_thread_for_a_newcomer(slots):
    busy = {"flood": slots}
    fleet = [SlotUsage(slots, busy, 0)]
    assert (fairness.may_take_slot(slots, busy, "flood"), fairness.room(fleet, {}, "flood", 100)) == (False, 0)
    assert fairness.may_take_slot(slots, busy, "newcomer")
    assert 1 <= fairness.room(fleet, {"flood": 100}, "newcomer", 100) <= fairness.reserve(slots)


def test_a_namespace_gets_no_more_into_the_broker_than_its_share_or_than_can_be_taken():
    assert fairness.room([SlotUsage(500, {}, 0)], {"a": 30}, "a", 100) == 70
    assert fairness.room([SlotUsage(500, {"a": 480}, 0)], {"b": 5}, "a", 100) == 15
    assert fairness.room([], {}, "a", 100) == 0
