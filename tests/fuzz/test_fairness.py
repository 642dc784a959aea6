"""Another namespace's run does not wait for a backlog. `benchmarks.fairness` has the times."""

import threading

from tests.support.agents import hang
from tests.support.stage import Stage, fan, step

BACKLOG = 1000


def flood(stage, agent):
    budget = {"maxFanOut": BACKLOG, "maxTotalSpawns": BACKLOG}
    stage.workflow([fan(parallelism=BACKLOG), step("body", agent)], budget=budget)
    return stage.start({"items": list(range(BACKLOG))})


def test_a_run_ends_while_a_dead_agent_holds_every_slot(capped, agents, namespace):
    flooded, calm = Stage(capped, agents, namespace), Stage(capped, agents, f"calm-{namespace}")
    flooded.agent("dead", hang)
    backlog = flood(flooded, "dead")
    flooded.calls("dead", at_least=4)
    assert calm.run([step("a", next="b"), step("b")])["status"] == "succeeded"
    assert len(flooded.calls("dead")) == 4
    flooded.cancel(backlog)


def test_a_new_run_goes_ahead_of_a_backlog_that_is_moving(capped, agents, namespace):
    flooded, calm = Stage(capped, agents, namespace), Stage(capped, agents, f"calm-{namespace}")
    permits = threading.Semaphore(20)
    flooded.agent("busy", lambda call: {"output": permits.acquire(timeout=120)})
    backlog = flood(flooded, "busy")
    flooded.calls("busy", at_least=20)
    run = calm.start_agent("echo")
    permits.release(BACKLOG)
    assert calm.rest(run)["status"] == "succeeded"
    [call] = calm.calls("echo")
    flooded.cancel(backlog)
    assert sum(each.at < call.at for each in flooded.calls("busy")) < BACKLOG / 4
