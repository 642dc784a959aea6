"""The ways to open a `Tree`. On leaving, it is settled and saved; its messages go out after the commit."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from django.db import transaction

from apps.registry.catalog import Catalog
from apps.runs import ids
from apps.runs.engine import concurrency, store, transitions
from apps.runs.engine.tree import Shift, Tree


class Unavailable(Exception):
    """The stream has been pruned, or is locked and the caller would not wait."""


@contextmanager
def new_tree(catalog: Catalog) -> Iterator[Tree]:
    with transaction.atomic(savepoint=False):
        yield from _work_on(store.StreamRow(ids.new_id(), catalog.namespace, 0, catalog.revision))


@contextmanager
def locked_stream(stream_id: UUID) -> Iterator[Tree]:
    with transaction.atomic(savepoint=False):
        yield from _work_on(store.lock_stream(stream_id))


@contextmanager
def tree_of(run_id: UUID, shift: Shift | None = None, skip_locked: bool = False) -> Iterator[Tree]:
    with transaction.atomic(savepoint=False):
        yield from _work_on(store.lock_stream_of(run_id, skip_locked), shift)


def _work_on(stream: store.StreamRow | None, shift: Shift | None = None) -> Iterator[Tree]:
    if stream is None:
        raise Unavailable
    tree = Tree(stream, shift)
    yield tree
    transitions.settle(tree)
    tree.flush()
    if sum(concurrency.unpark(tree.catalog, agent) for agent in tree.vacated):
        tree.mail.backlogged.add(tree.namespace)
    transaction.on_commit(tree.committed)
