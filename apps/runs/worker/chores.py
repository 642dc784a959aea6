"""What a worker does again and again in the background. Apps add their own in `AppConfig.ready`."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass

from apps.core import connections

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chore:
    action: Callable[[], object]
    seconds: float | None
    """Between two runs of it. None for one that is done once, at the start."""

    def start(self, stop: threading.Event) -> None:
        """On a thread of its own, so that a slow chore delays no other."""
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
            stop.wait(self.seconds)


registered: list[Chore] = []


def register(action: Callable[[], object], seconds: float | None) -> None:
    registered.append(Chore(action, seconds))
