"""The simulation's clock, and its processes. Everything runs in one thread, in the order of one queue of events."""

import asyncio
import heapq
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from math import ceil

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
MAX_EVENTS = 1_000_000
"""A seed has a few thousand. With this many, something goes round without getting anywhere."""


class Timeline:
    def __init__(self):
        self.microseconds = 0
        self._events, self._serials = [], count()

    @property
    def seconds(self):
        return self.microseconds / 1e6

    def now(self):
        return EPOCH + timedelta(microseconds=self.microseconds)

    def add(self, microseconds, event):
        heapq.heappush(self._events, (microseconds, next(self._serials), event))

    def run(self, is_over):
        """Run events until `is_over()`. Each takes a microsecond, so no two transactions have the same time."""
        try:
            while not is_over():
                at, serial, event = heapq.heappop(self._events)
                assert serial < MAX_EVENTS, "It does not come to rest."
                process = event.process
                if event.is_cancelled or process.is_dead:
                    continue
                if process.held_back is not None:
                    process.held_back.append(event)
                    continue
                self.microseconds = max(at, self.microseconds + 1)
                asyncio._set_running_loop(process)
                event.callback(*event.arguments)
        finally:
            asyncio._set_running_loop(None)


class Event:
    __slots__ = ("arguments", "callback", "is_cancelled", "process")

    def __init__(self, process, callback, arguments):
        self.process, self.callback, self.arguments, self.is_cancelled = process, callback, arguments, False

    def cancel(self):
        self.is_cancelled = True


class Process(asyncio.AbstractEventLoop):
    """A process is an event loop on the timeline, so asyncio's own tasks, futures and timeouts run in it."""

    def __init__(self, timeline):
        self.timeline, self.is_dead = timeline, False
        self.held_back = None
        """While it is frozen, the events that came due."""
        self._tasks = []

    def freeze(self):
        self.held_back = self.held_back or []

    def thaw(self):
        events, self.held_back = self.held_back or (), None
        for event in events:
            self.timeline.add(self.timeline.microseconds, event)

    def time(self):
        return self.timeline.seconds

    def call_soon(self, callback, *arguments, context=None):
        self.timeline.add(self.timeline.microseconds, event := Event(self, callback, arguments))
        return event

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *arguments, context=None):
        at = self.timeline.microseconds + max(0, ceil(delay * 1e6))
        self.timeline.add(at, event := Event(self, callback, arguments))
        return event

    def call_at(self, when, callback, *arguments, context=None):
        return self.call_later(when - self.time(), callback, *arguments)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        """It keeps the task, or the collector would run a killed one's `finally` at a moment that no seed fixes."""
        self._tasks.append(task := asyncio.Task(coroutine, loop=self, **options))
        return task

    def close(self):
        for task in self._tasks:
            with suppress(RuntimeError):  # of an asynchronous generator that is stopped halfway
                task.get_coro().close()

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Ignore that a task was left unfinished. Whoever starts one looks at how it ends."""
