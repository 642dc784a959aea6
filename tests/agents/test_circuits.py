from apps.agents.circuits import FAILURES_TO_OPEN, PROBE_SECONDS, Circuits
from ctxmesh.engine.agents.replies import Done, Outage


def after(*replies):
    circuits = Circuits()
    for reply in replies:
        circuits.record("a", reply)
    return circuits


def test_an_open_circuit_lets_one_probe_through_in_each_interval():
    circuits = after(*[Outage("Down.")] * FAILURES_TO_OPEN)
    held = Outage("Down.", attempted=False)
    assert [circuits.hold_back("a", now) for now in (1, 1, 1 + PROBE_SECONDS, 1.6)] == [None, held, None, held]
    assert [circuits.hold_back("b", 1), circuits.hold_back("b", 1)] == [None, None]


def test_any_answer_closes_the_circuit():
    for answer in (Done(1), Outage("Slow down.", retry_after=1, busy=True)):
        circuits = after(*[Outage("Down.")] * FAILURES_TO_OPEN, answer, Outage("Down."))
        assert [circuits.hold_back("a", 1), circuits.hold_back("a", 1)] == [None, None]
