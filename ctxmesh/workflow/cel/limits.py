"""How an expression fails, and the bounds on what it may cost. It is evaluated while its run's row is locked."""

import time

MOST_DEPTH = 128
LONGEST_PATTERN = 1024
MOST_STEPS = 2_000_000
MOST_CPU_SECONDS = 2.0
_STEPS_BETWEEN_CHECKS = 1000


class ExpressionError(Exception):
    """An expression does not parse, or has no value for this data."""


class LimitError(ExpressionError):
    """An expression is past a limit. Unlike other errors, `||`, `&&`, `all` and `exists` never pass over it."""


class Meter:
    """Counts one evaluation's work. A step is about one operation, or one list element or 16 characters made.

    Steps are the limit that users meet, as it is the same on every machine. The clock is for work that they undercount.
    """

    spent = 0
    _next_check = _STEPS_BETWEEN_CHECKS
    _deadline = 0.0

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > self._next_check:
            self._check()

    def _check(self) -> None:
        if self.spent > MOST_STEPS:
            raise LimitError(f"it costs more than the limit of {MOST_STEPS:,} evaluation steps")
        now = time.thread_time()
        self._deadline = self._deadline or now + MOST_CPU_SECONDS
        if now > self._deadline:
            raise LimitError(f"it takes more than the limit of {MOST_CPU_SECONDS:g} seconds")
        self._next_check = min(self.spent + _STEPS_BETWEEN_CHECKS, MOST_STEPS)
