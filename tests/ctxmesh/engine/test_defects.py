"""A defect in an executor harms only its own run, and a fault of the store is never taken for one."""

import pytest

from ctxmesh.engine.agents.executor import AgentExecutor
from ctxmesh.engine.store import StaleWrite
from tests.support.local import held


def raising(error):
    def method(*_):
        raise error

    return method


def test_an_exception_in_advance_fails_the_run(local, monkeypatch):
    monkeypatch.setattr(AgentExecutor, "advance", raising(KeyError("defect")))
    assert local.start_agent("echo")["error"]["type"] == "platform_error"


def test_an_exception_in_ended_stops_no_timeout(local, monkeypatch):
    monkeypatch.setattr(AgentExecutor, "ended", raising(KeyError("defect")))
    local.agent("slow", held, timeoutSeconds=5)
    runs = [local.start_agent("slow") for _ in range(2)]
    local.sleep(6)
    assert [local.get(run)["status"] for run in runs] == ["expired"] * 2


def test_a_stale_write_drops_the_transaction_and_does_not_fail_the_run(local, monkeypatch):
    local.agent("slow", held)
    run = local.start_agent("slow")
    monkeypatch.setattr(AgentExecutor, "answered", raising(StaleWrite()))
    with pytest.raises(StaleWrite):
        local.answer(run, {"output": 1})
    assert local.get(run)["status"] == "running"
