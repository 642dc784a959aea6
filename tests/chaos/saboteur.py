"""`python -m tests.chaos.saboteur FOLDER COMMAND…` is `ctxmesh COMMAND…`, with faults that files in FOLDER set off.

- `armed/POINT.SIDE.MANNER` is a trap at a commit point. The first process to get there moves it to `sprung/`.
- `mishaps/NAME`, while it exists, befalls every message or about a third of all commits. Each adds a byte to it.
- `unfenced`, while it exists, lets a worker record an answer whether or not it still has the lease.
"""

import os
import random
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

import django
from celery import Celery
from django.db import OperationalError, transaction

from ctxmesh.cli.main import main
from ctxmesh.engine import transitions
from ctxmesh.engine.transaction import Transaction, UnitOfWork
from tests.chaos.faults import COMMIT_POINTS, MANNERS, MESSAGE_MISHAPS

DELAY_SECONDS = 3


def lay_traps(folder):
    for point, name in COMMIT_POINTS.items():
        module, _, path = name.partition(":")
        owner, _, attribute = path.rpartition(".")
        setattr(resolve_name(f"{module}:{owner}"), attribute, _noting(point, resolve_name(name)))
    save = Transaction.save

    def save_between_traps(self):
        points = {point for uow in self.units.values() if uow.effects.streams for point in vars(uow).get("points", ())}
        transaction.on_commit(lambda: _spring(folder, points, "after"))  # ahead of the transaction's own messages
        save(self)
        _spring(folder, points, "before")

    Transaction.save = save_between_traps


def _noting(point, function):
    def noted(*arguments, **options):
        uow = next(each for each in arguments if isinstance(each, UnitOfWork))
        vars(uow).setdefault("points", set()).add(point)
        return function(*arguments, **options)

    return noted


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


def break_fencing(folder):
    """A worker takes whatever claim is current for its own."""
    record = transitions.record

    def record_regardless(uow, run, answer, attempt=None):
        record(uow, run, answer, run.attempt if attempt and (folder / "unfenced").exists() else attempt)

    transitions.record = record_regardless


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    os.environ["DJANGO_SETTINGS_MODULE"] = "ctxmesh_project.settings"
    django.setup()
    lay_traps(folder)
    meddle_with_messages(folder)
    break_fencing(folder)
    main(sys.argv[2:], prog_name="ctxmesh")
