"""This module defines how an expression fails, and bounds what it may cost."""

import time
from typing import Protocol

MAX_DEPTH = 128
MAX_PATTERN_LENGTH = 1024
MAX_UNITS = 2_000_000
MAX_CPU_SECONDS = 2.0
CHEAP_UNITS, CHEAP_CPU_SECONDS, CHEAP_RESULT_BYTES = 20_000, 0.02, 128 * 1024
"""What may be spent while a run is locked."""
_UNITS_BETWEEN_CHECKS = 1000


class ExpressionError(Exception):
    """An expression does not parse, or has no value for this data."""


class LimitError(ExpressionError):
    """An expression is past a limit. Unlike other errors, `||`, `&&`, `all` and `exists` never pass over it."""


class NotCheap(Exception):
    """An evaluation that was allowed only if it is cheap has turned out not to be."""


class Spender(Protocol):
    def spend(self, units: int, /) -> None: ...


class Meter:
    """A meter counts the work of the expressions that share one budget, such as those of a workflow step's input.

    A unit is about one operation, or one list element or 16 characters made. Units are the limit that users meet, as it
    is the same on every machine. The clock is for work that they undercount.
    """

    def __init__(self, only_cheap: bool = False) -> None:
        self.spent = 0
        self.only_cheap = only_cheap
        self._next_check = _UNITS_BETWEEN_CHECKS
        self._began: float | None = None

    def spend(self, units: int) -> None:
        self.spent += units
        if self.spent > self._next_check:
            self._check()

    def overlook(self, seconds: float) -> None:
        """Leave out time that went on compiling, which a process does only once."""
        if self._began is not None:
            self._began += seconds

    def _check(self) -> None:
        now = time.thread_time()
        self._began = now if self._began is None else self._began
        if self.only_cheap and (self.spent > CHEAP_UNITS or now - self._began > CHEAP_CPU_SECONDS):
            raise NotCheap
        if self.spent > MAX_UNITS:
            raise LimitError(f"it costs more than the limit of {MAX_UNITS:,} units of work")
        if now - self._began > MAX_CPU_SECONDS:
            raise LimitError(f"it takes more than the limit of {MAX_CPU_SECONDS:g} seconds")
        self._next_check = min(self.spent + _UNITS_BETWEEN_CHECKS, MAX_UNITS)
