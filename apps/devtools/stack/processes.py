"""Child processes that write to a log and never outlive their parent."""

import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from apps.core.management.base import Error

# Reads a pipe from the parent: a line dismisses it, and the end of the pipe means that the parent has died.
_WATCHDOG = 'read -r _ || kill -s "$0" "$1"'


class StackError(Error):
    """A part of the stack cannot start."""


class Process:
    """A child process in its own session, so that Ctrl-C reaches only the parent, which stops things in order."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[str | Path],
        log: Path,
        *,
        stop_signal: signal.Signals = signal.SIGTERM,
        orphan_signal: signal.Signals = signal.SIGKILL,
        **options: Any,
    ) -> None:
        self.name = name
        self.log = log
        self._stop_signal = stop_signal
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._child = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
            )
        self.pid = self._child.pid
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, orphan_signal.name.removeprefix("SIG"), str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def running(self) -> bool:
        if self._child.poll() is None:
            return True
        self.wait()
        return False

    def output(self) -> str:
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def wait_until(self, is_ready: Callable[[], object], timeout: float = 90) -> None:
        deadline = time.monotonic() + timeout
        while not is_ready():
            if not self.running:
                raise self._error("stopped before it was ready")
            if time.monotonic() > deadline:
                raise self._error(f"was not ready after {timeout:g} s")
            time.sleep(0.03)

    def finish(self) -> None:
        """Wait for a process that has one job to do."""
        if self.wait():
            raise self._error("failed")

    def wait(self, timeout: float | None = None) -> int:
        code = self._child.wait(timeout)
        if self._watchdog.returncode is None:
            self._watchdog.communicate(b"\n")
        return code

    def send_signal(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def stop(self, timeout: float = 30) -> int:
        """Ask it to stop, and kill it if it has not within `timeout` seconds."""
        self.send_signal(self._stop_signal)
        try:
            return self.wait(timeout)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self._child.kill()
        return self.wait()

    def _error(self, what: str) -> StackError:
        return StackError(f"{self.name} {what}. The end of {self.log}:\n{self.output()[-3000:]}")
