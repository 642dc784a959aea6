"""`python -m tests.chaos.saboteur FOLDER COMMAND…` is `ctxmesh COMMAND…`, with faults that files in FOLDER set off.

- `armed/POINT.SIDE.MANNER` is a trap at a commit point. The first process to get there moves it to `sprung/`.
- `messages/drop`, `duplicate` or `delay`, while it exists, befalls every message. Each adds a byte to the file.
- `unfenced`, if it exists at the start, lets a worker record an answer whether or not it still has the lease.
"""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from celery import Celery
from django.db import OperationalError

from ctxmesh_project.cli import main
from tests.chaos.faults import COMMIT_POINTS, MANNERS, MISHAPS

DELAY_SECONDS = 3


def lay_traps(folder):
    store, tree = import_module("apps.runs.engine.store"), resolve_name("apps.runs.engine.tree:Tree")
    points = {resolve_name(function).__code__: point for point, function in COMMIT_POINTS.items()}
    save, committed = store.save, tree.committed
    saving = threading.local()

    def spring(point, side):
        for trap in filter(lambda name: name.startswith(f"{point}.{side}."), os.listdir(folder / "armed")):
            with suppress(FileNotFoundError):
                (folder / "armed" / trap).rename(folder / "sprung" / trap)
                return _fail(trap.split(".")[2])
        return None

    def save_then_fail(*arguments, **options):
        result = save(*arguments, **options)
        frames = traceback.walk_stack(sys._getframe())
        saving.point = next((points[frame.f_code] for frame, _ in frames if frame.f_code in points), None)
        spring(saving.point, "before")
        return result

    def fail_then_announce(self):
        spring(vars(saving).pop("point", None), "after")
        committed(self)

    store.save, tree.committed = save_then_fail, fail_then_announce


def _fail(manner):
    if MANNERS[manner] is None:
        raise OperationalError("The fault campaign broke this connection.")
    signal.raise_signal(signal.Signals[MANNERS[manner]])


def meddle_with_messages(folder):
    send = Celery.send_task

    def send_badly(app, *arguments, **options):
        match next(filter(lambda mishap: _strikes(folder / "messages" / mishap), MISHAPS), None):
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
    station, store = resolve_name("apps.runs.worker.station:Station"), import_module("apps.runs.engine.store")
    record = station._record

    def record_regardless(self, claim, *arguments):
        [(attempt,)] = store.execute("SELECT attempt FROM runs_run WHERE id = %s", [claim.run_id])
        return record(self, type(claim)(**{**vars(claim), "attempt": attempt}), *arguments)

    station._record = record_regardless


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    import_module("ctxmesh_project.commands.server")  # sets Django up
    lay_traps(folder)
    meddle_with_messages(folder)
    if (folder / "unfenced").exists():
        break_fencing()
    main(sys.argv[2:], prog_name="ctxmesh")
