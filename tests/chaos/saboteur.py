"""`python -m tests.chaos.saboteur FOLDER COMMAND…` is `ctxmesh COMMAND…`, with faults that files in FOLDER set off.

- `armed/POINT.SIDE.MANNER` is a trap at a commit point. The first process to get there moves it to `sprung/`.
- `mishaps/NAME`, while it exists, befalls every message or about a third of all commits. Each adds a byte to it.
- `unfenced`, if it exists at the start, lets a worker record an answer whether or not it still has the lease.
"""

import os
import random
import signal
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from celery import Celery
from django.db import OperationalError, transaction

from ctxmesh_project.cli import main
from tests.chaos.faults import COMMIT_POINTS, MANNERS, MESSAGE_MISHAPS

DELAY_SECONDS = 3


def lay_traps(folder):
    locking, job = import_module("apps.runs.engine.locking"), resolve_name("apps.runs.worker.clerk:Job")
    by_code = {resolve_name(function).__code__: point for point, function in COMMIT_POINTS.items() if function}
    save, do = locking._save, job.do

    def do_and_note(self, tree):
        vars(tree).setdefault("points", set()).add("record" if isinstance(self.action, partial) else "claim")
        return do(self, tree)

    def save_between_traps(trees):
        callers = {by_code.get(frame.f_code) for frame, _ in traceback.walk_stack(sys._getframe())}
        points = set()
        transaction.on_commit(lambda: _spring(folder, points, "after"))  # ahead of the trees' own messages
        save(trees)
        points.update(*(vars(tree).get("points", callers) for tree in trees if tree.mail.streams))
        _spring(folder, points, "before")

    locking._save, job.do = save_between_traps, do_and_note


def _spring(folder, points, side):
    if points and random.random() < 0.3 and _strikes(folder / "mishaps" / f"errors_{side}_commit"):
        _fail("error")
    for trap in os.listdir(folder / "armed"):
        point, its_side, manner, _ = trap.split(".")
        if point in points and its_side == side:
            with suppress(FileNotFoundError):
                (folder / "armed" / trap).rename(folder / "sprung" / trap)
                _fail(manner)
                break


def _fail(manner):
    if MANNERS[manner] is None:
        raise OperationalError("The fault campaign broke this connection.")
    signal.raise_signal(signal.Signals[MANNERS[manner]])


def meddle_with_messages(folder):
    send = Celery.send_task

    def send_badly(app, *arguments, **options):
        match next(filter(lambda mishap: _strikes(folder / "mishaps" / mishap), MESSAGE_MISHAPS), None):
            case None:
                return send(app, *arguments, **options)
            case "duplicate":
                send(app, *arguments, **options)
                send(app, *arguments, **options)
            case "delay":
                threading.Timer(DELAY_SECONDS, send, (app, *arguments), {**options, "producer": None}).start()
        return app.AsyncResult(options.get("task_id") or "lost")

    Celery.send_task = send_badly


def _strikes(file):
    try:
        descriptor = os.open(file, os.O_WRONLY | os.O_APPEND)
    except FileNotFoundError:
        return False
    os.write(descriptor, b".")
    os.close(descriptor)
    return True


def break_fencing():
    """A worker takes whatever claim is current for its own."""
    station = resolve_name("apps.runs.worker.station:Station")
    record = station._record

    def record_regardless(self, claim, answer, tree, run):
        record(self, replace(claim, attempt=run.attempt), answer, tree, run)

    station._record = record_regardless


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    import_module("ctxmesh_project.commands.server")  # sets Django up
    lay_traps(folder)
    meddle_with_messages(folder)
    if (folder / "unfenced").exists():
        break_fencing()
    main(sys.argv[2:], prog_name="ctxmesh")
