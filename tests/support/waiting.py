"""Waiting on a condition."""

import inspect
import time


def eventually(condition, timeout=30, interval=0.02):
    """Return the first true value of `condition()`. An assertion that fails inside it counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if value := condition():
                return value
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        else:
            if time.monotonic() > deadline:
                raise AssertionError(f"Still {value!r} after {timeout} s: {inspect.getsource(condition).strip()}")
        time.sleep(interval)
