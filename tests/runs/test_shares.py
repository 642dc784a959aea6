from hypothesis import given, settings
from hypothesis import strategies as st

from apps.runs.queue import shares
from apps.runs.queue.shares import Usage


@settings(derandomize=True)
@given(st.integers(1, 2000))
def test_a_full_worker_refuses_the_flood_and_has_a_thread_for_a_newcomer(slots):
    busy = {"flood": slots}
    fleet = [Usage(slots, busy, 0)]
    assert (shares.may_take_slot(slots, busy, "flood"), shares.room(fleet, {}, "flood", 100)) == (False, 0)
    assert shares.may_take_slot(slots, busy, "newcomer")
    assert 1 <= shares.room(fleet, {"flood": 100}, "newcomer", 100) <= shares.reserve(slots)


def test_a_namespace_gets_no_more_into_the_broker_than_its_share_or_than_can_be_taken():
    assert shares.room([Usage(500, {}, 0)], {"a": 30}, "a", 100) == 70
    assert shares.room([Usage(500, {"a": 480}, 0)], {"b": 5}, "a", 100) == 15
    assert shares.room([], {}, "a", 100) == 0
