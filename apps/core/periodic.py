"""Something that a process does again and again in the background."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass

from apps.core import connections

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PeriodicTask:
    action: Callable[[], object]
    seconds: float | None
    """The pause between two runs of it. None is for one that is done once, at the start."""

    def start(self, stop: threading.Event) -> None:
        """Run it on a thread of its own, so that a slow task delays no other."""
        threading.Thread(target=self._repeat, args=(stop,), name=self.action.__name__, daemon=True).start()

    def _repeat(self, stop: threading.Event) -> None:
        failing = False
        while not stop.is_set():
            try:
                with connections.borrowed():
                    self.action()
                failing = False
            except Exception:
                if not failing:
                    logger.exception("%s failed, and will be tried until it works", self.action.__name__)
                failing = True
            stop.wait(max(self.seconds or 0, 0.25) if failing else self.seconds)
