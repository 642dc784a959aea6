"""Faults to plant in the engine, from outside it, to show that the simulation finds them.

None shows in a run that nothing disturbs.
"""

from datetime import timedelta
from functools import partial
from unittest import mock

from ctxmesh.engine import transitions
from ctxmesh.engine.effects import ExecuteMessage

_record, _execute = transitions.record, transitions.execute


def _record_for_any_claim(uow, run, answer, attempt=None):
    """A worker whose lease has lapsed can record its answer while another makes the call."""
    _record(uow, run, answer, attempt and run.attempt)


def _execute_twice(uow, run, message):
    """A message that comes twice claims a call that is in flight."""
    _execute(uow, run, ExecuteMessage.of(run) if run.worker_id else message)


FAULTS = {
    "stale-answer": partial(mock.patch.object, transitions, "record", _record_for_any_claim),
    "doubled-message": partial(mock.patch.object, transitions, "execute", _execute_twice),
    # The sweeper does not make up for a callback that is lost.
    "lost-callback": partial(mock.patch.object, transitions, "CALLBACK_GRACE", timedelta(days=1)),
}
