from apps.agents.circuits import FAILURES_TO_OPEN, PROBE_SECONDS, Circuits
from ctxmesh.engine.agents.replies import Done, Outage
from ctxmesh.engine.usage import Usage


def after(*replies):
    circuits = Circuits()
    for reply in replies:
        circuits.record("a", reply)
    return circuits


def test_an_open_circuit_lets_one_probe_through_in_each_interval():
    circuits = after(*[Outage("Down.")] * FAILURES_TO_OPEN)
    assert [bool(circuits.hold_back("a", now)) for now in (1, 1, 1 + PROBE_SECONDS, 1.6)] == [False, True, False, True]
    assert [circuits.hold_back("b", 1), circuits.hold_back("b", 1)] == [None, None]


def test_a_call_that_is_held_back_gets_nothing_of_the_run_that_failed():
    sessions = {"crm": {"id": "anns-session", "version": "2025-06-18"}}
    anns = Outage("Bad input: Ann's address.", status=502, usage=Usage(10), sessions=sessions, events=[("x", {})])
    circuits = after(*[anns] * FAILURES_TO_OPEN)
    circuits.hold_back("a", 1)
    message = "The call is held back, because the latest calls to a have met the HTTP status 502."
    assert circuits.hold_back("a", 1) == Outage(message, attempted=False)


def test_any_answer_closes_the_circuit():
    for answer in (Done(1), Outage("Slow down.", retry_after=1, busy=True)):
        circuits = after(*[Outage("Down.")] * FAILURES_TO_OPEN, answer, Outage("Down."))
        assert [circuits.hold_back("a", 1), circuits.hold_back("a", 1)] == [None, None]
