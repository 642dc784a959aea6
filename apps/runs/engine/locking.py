"""The ways to open a `Tree`. On leaving, it is settled and saved; its messages go out after the commit."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from uuid import UUID

from django.db import transaction

from apps.runs import ids
from apps.runs.engine import concurrency, store, transitions
from apps.runs.engine.tree import Shift, Tree


class Unavailable(Exception):
    """The stream has been pruned, or is locked and the caller would not wait."""


@contextmanager
def new_tree(namespace: str) -> Iterator[Tree]:
    with transaction.atomic(savepoint=False):
        yield from _work_on(store.StreamRow(ids.new_id(), namespace, 0, store.catalog_revision(namespace)))


@contextmanager
def locked_stream(stream_id: UUID) -> Iterator[Tree]:
    with transaction.atomic(savepoint=False):
        yield from _work_on(store.lock_stream(stream_id))


@contextmanager
def tree_of(run_id: UUID, shift: Shift | None = None, skip_locked: bool = False) -> Iterator[Tree]:
    with transaction.atomic(savepoint=False):
        yield from _work_on(next(iter(store.lock_streams_of([run_id], skip_locked)), None), shift)


@contextmanager
def trees_of(run_ids: Sequence[UUID]) -> Iterator[dict[UUID, Tree]]:
    """The tree of each run whose stream is free, by the run's id, all in one transaction. It waits for no lock."""
    with transaction.atomic(savepoint=False):
        trees = {stream.id: Tree(stream) for stream in store.lock_streams_of(run_ids, skip_locked=True)}
        runs = [run for run in store.load_with_ancestors(run_ids) if run.stream_id in trees]
        for run in runs:
            trees[run.stream_id].adopt([run])
        yield {run.id: trees[run.stream_id] for run in runs}
        _save(trees.values())


def _work_on(stream: store.StreamRow | None, shift: Shift | None = None) -> Iterator[Tree]:
    if stream is None:
        raise Unavailable
    tree = Tree(stream, shift)
    yield tree
    _save([tree])


def _save(trees: Collection[Tree]) -> None:
    changes = store.Changes()
    for tree in trees:
        transitions.settle(tree)
        tree.collect(changes)
    store.save(changes)
    for tree in trees:
        if sum(concurrency.unpark(tree.catalog, agent) for agent in tree.vacated):
            tree.mail.backlogged.add(tree.namespace)
        transaction.on_commit(tree.committed)
