"""How an expression fails, and the bounds on what it may cost. It is evaluated while its run's row is locked."""

import time

MAX_DEPTH = 128
MAX_PATTERN_LENGTH = 1024
MAX_STEPS = 2_000_000
MAX_CPU_SECONDS = 2.0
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
        if self.spent > MAX_STEPS:
            raise LimitError(f"it costs more than the limit of {MAX_STEPS:,} evaluation steps")
        now = time.thread_time()
        self._deadline = self._deadline or now + MAX_CPU_SECONDS
        if now > self._deadline:
            raise LimitError(f"it takes more than the limit of {MAX_CPU_SECONDS:g} seconds")
        self._next_check = min(self.spent + _STEPS_BETWEEN_CHECKS, MAX_STEPS)
