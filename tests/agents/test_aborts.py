"""A call is aborted wherever it stands."""

import asyncio
import threading
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock
from uuid import uuid4

import pytest

from apps.agents import calls, loading
from apps.runs.worker import calls as worker_calls
from apps.runs.worker.calls import CallsInFlight, Lease


def test_a_call_that_is_aborted_while_its_driver_loads_is_never_made(monkeypatch):
    in_flight, lease, is_loading = CallsInFlight(), Lease(uuid4(), 1), threading.Event()
    call = SimpleNamespace(run=SimpleNamespace(namespace="a"), spec=SimpleNamespace(model=1), tool=1, reply_check=None)

    async def load(path):
        is_loading.set()
        await asyncio.Event().wait()

    async def task():
        with in_flight.holding(lease), pytest.raises(asyncio.CancelledError):
            await calls.perform(call, partial(in_flight.wait_for, lease))

    monkeypatch.setattr(loading, "load", load)
    performing = worker_calls.submit(task())
    assert is_loading.wait(30)
    in_flight.abort([lease])
    performing.result(30)


def test_a_driver_that_failed_to_load_is_loaded_again(monkeypatch):
    monkeypatch.setattr(loading, "import_string", Mock(side_effect=[OSError("Too many open files"), "driver"]))
    with pytest.raises(OSError, match="open files"):
        asyncio.run(loading.load("a.driver"))
    assert asyncio.run(loading.load("a.driver")) == "driver"


def test_a_worker_that_stops_lets_what_is_in_the_background_finish():
    async def stop():
        task = worker_calls.in_background(asyncio.sleep(0, "done"))
        await worker_calls.stop()
        return task.result()

    assert worker_calls.submit(stop()).result(30) == "done"
