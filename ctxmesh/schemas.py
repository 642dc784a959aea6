"""Checking values against users' JSON Schemas. A schema can reach no file and no URL, and its cost is bounded.

A few hundred bytes of `$ref` or `pattern` can keep a validator busy for years, in native code that nothing
interrupts. So only a check that is sure to be cheap runs here. Any other runs in a process that can be lost.
"""

import atexit
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from queue import Empty, SimpleQueue
from threading import Lock, Semaphore
from weakref import WeakValueDictionary

from ctxmesh import jsontext, schemacheck
from ctxmesh.errors import Fault, Path
from ctxmesh.jsontext import Json
from ctxmesh.schemacheck import Finding

MAX_FAULTS = schemacheck.MAX_FAULTS
SCHEMA_SECONDS, VALUE_SECONDS = 0.5, 1.0
TOO_COSTLY = (
    f"is too costly as a JSON Schema: it takes more than {SCHEMA_SECONDS:g} s or 512 MiB to prepare; "
    "use fewer levels of $ref, and simpler patterns"
)

# Without these keywords, each part of a schema looks at each part of a value at most once.
_UNBOUNDED = re.compile(rb'"(\$ref|\$dynamicRef|\$recursiveRef|pattern\w*|format|unevaluated\w+|uniqueItems)":')
_CHEAP = 4_000_000  # the bytes of a schema times those of a value

MAX_PROCESSES, MAX_PROCESSES_PER_NAMESPACE = 4, 2

namespace: ContextVar[str | None] = ContextVar("namespace", default=None)
"""Whose checks these are. Where it is not set, the checks against one schema count as one namespace's."""

# Each of these threads waits for one process. Their queue is first come, first served, which a semaphore is not.
_checkers = ThreadPoolExecutor(MAX_PROCESSES, thread_name_prefix="schemas")
_shares: WeakValueDictionary[str | bytes, Semaphore] = WeakValueDictionary()
_shares_lock = Lock()
_idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()


class _PastLimit(Exception):
    pass


def schema_faults(schema: Json, at: Path = ()) -> list[Fault]:
    """Return why `schema` is not a usable JSON Schema, if it is not."""
    fault = _schema_fault(jsontext.dumps(schema))
    return [Fault((*at, *fault.path), fault.message)] if fault else []


def mismatches(schema: Json, value: Json, at: Path = ()) -> list[Fault]:
    """Return where `value` does not fit `schema`. The messages leave out the value, which may be large or private."""
    try:
        flaw, findings = _check(jsontext.dumps(schema), jsontext.dumps(value), VALUE_SECONDS)
    except _PastLimit:
        return [Fault(at, f"takes more than the limit of {VALUE_SECONDS:g} s or 512 MiB to check against its schema")]
    if flaw:
        return [Fault(at, f"cannot be checked, because its schema is not valid: {flaw[1]}")]
    return [Fault((*at, *path), message) for path, message in findings]


def is_cheap(schema: bytes, value: bytes) -> bool:
    """Tell whether a check of this JSON text against this schema is sure to be quick."""
    return len(schema) * len(value) <= _CHEAP and not _UNBOUNDED.search(schema)


@lru_cache(maxsize=1024)
def _schema_fault(schema: bytes) -> Fault | None:
    try:
        flaw, _ = _check(schema, b"null", SCHEMA_SECONDS)
    except _PastLimit:
        return Fault((), TOO_COSTLY)
    return Fault(tuple(flaw[0]), f"is not a valid JSON Schema: {flaw[1]}") if flaw else None


def _check(schema: bytes, value: bytes, seconds: float) -> tuple[Finding | None, list[Finding]]:
    if is_cheap(schema, value):
        return schemacheck.check(schema, value)
    with _shares_lock:
        share = _shares.setdefault(namespace.get() or schema, Semaphore(MAX_PROCESSES_PER_NAMESPACE))
    with share:
        return _checkers.submit(_check_in_process, schema, value, seconds).result()


def _check_in_process(schema: bytes, value: bytes, seconds: float) -> tuple[Finding | None, list[Finding]]:
    process = _process()
    assert process.stdin
    assert process.stdout
    with suppress(BrokenPipeError):
        process.stdin.write(b"%f\n%b\n%b\n" % (seconds, schema, value))
        process.stdin.flush()
    if answer := process.stdout.readline():
        _idle.put(process)
        flaw, findings = json.loads(answer)
        return flaw, findings
    process.communicate()
    if process.returncode >= 0:
        raise RuntimeError(f"The schema checker exited with {process.returncode}.")
    raise _PastLimit


def _process() -> subprocess.Popen[bytes]:
    with suppress(Empty):
        while (process := _idle.get_nowait()).poll() is not None:
            process.communicate()
        return process
    # In a session of its own, so that a Ctrl-C which drains a worker does not fail its last checks.
    command = [sys.executable, "-P", schemacheck.__file__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)


@atexit.register
def _stop_idle_processes() -> None:
    while not _idle.empty():
        _idle.get().communicate()
