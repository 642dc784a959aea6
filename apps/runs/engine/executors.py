"""What the engine asks of each sort of run. Apps register their executors in `AppConfig.ready`."""

from collections.abc import Callable, Coroutine
from typing import Any

from apps.runs.engine.outcomes import Decision, Outcome, Proceed
from apps.runs.engine.tree import Tree
from apps.runs.models import Run

Work = Callable[[], Coroutine[Any, Any, Any]]
"""Called on a worker's thread once the claim is committed. What it returns is awaited on the worker's event loop."""


class Executor:
    """Every method runs under the tree's lock, and so waits for nothing but the database."""

    def advance(self, tree: Tree, run: Run) -> Outcome:
        """Decide what a new run, or one whose wait is over, does next."""
        raise NotImplementedError

    def child_ended(self, tree: Tree, run: Run, child: Run) -> Outcome:
        """Take note of one child, in the transaction that ends it, at a cost that does not grow with the others."""
        raise NotImplementedError

    def decided(self, tree: Tree, run: Run, decision: Decision) -> Outcome:
        """A person has answered an `Ask`."""
        return Proceed()

    def begin(self, tree: Tree, run: Run) -> Work | Outcome:
        """A `Call` has got its slot: say what to do in it, or why not."""
        raise NotImplementedError

    def answered(self, tree: Tree, run: Run, answer: Any) -> Outcome:
        """The work from `begin` has returned `answer`."""
        raise NotImplementedError

    def ended(self, tree: Tree, run: Run) -> None:
        """The run has become final, for whatever reason."""


_executors: dict[str, Executor] = {}


def register(name: str, executor: Executor) -> None:
    _executors[name] = executor


def of(run: Run) -> Executor:
    return _executors[run.executor]
