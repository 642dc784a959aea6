"""Turning a `Draft` into a run of a tree."""

import secrets
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from apps.runs import ids
from apps.runs.brief import Brief
from apps.runs.engine import observers
from apps.runs.engine.outcomes import Draft
from apps.runs.engine.tree import Tree
from apps.runs.models import Run

_DEFAULTS = {field.attname: field.get_default() for field in Run._meta.concrete_fields}


@dataclass(frozen=True)
class Origin:
    """On whose behalf a root run acts, and what it continues."""

    user_id: int
    username: str
    brief: Brief = field(default_factory=Brief)
    trace_id: str = field(default_factory=lambda: secrets.token_hex(16))
    conversation_id: str | None = None
    handoff_from_id: UUID | None = None
    sender_id: UUID | None = None


def root(tree: Tree, draft: Draft, origin: Origin) -> Run:
    run_id = ids.new_id()
    run = _add(
        tree,
        draft,
        id=run_id,
        root_id=run_id,
        lineage=[],
        brief={**origin.brief, **draft.brief},
        user_id=origin.user_id,
        username=origin.username,
        trace_id=origin.trace_id,
        conversation_id=origin.conversation_id,
        handoff_from_id=origin.handoff_from_id,
        sender_id=origin.sender_id,
    )
    for observer in observers.of_roots:
        observer(run)
    return run


def child(tree: Tree, parent: Run, draft: Draft) -> Run:
    position = parent.children
    parent.children += 1
    parent.open_children += 1
    inherited = {key: value for key, value in parent.brief.items() if key in ("scopes", "path", "trace_flags")}
    return _add(
        tree,
        draft,
        id=ids.child_id(parent.id, position),
        root_id=parent.root_id,
        parent_id=parent.id,
        position=position,
        lineage=[*parent.lineage, parent.id],
        brief={**inherited, **draft.brief},
        user_id=parent.user_id,
        username=parent.username,
        trace_id=parent.trace_id,
        conversation_id=parent.conversation_id,
    )


def _add(tree: Tree, draft: Draft, **fields: Any) -> Run:
    """The run has no status yet. Its first transition gives it one, with its first event."""
    columns = dict(
        _DEFAULTS,
        namespace=tree.namespace,
        stream_id=tree.stream_id,
        created_at=tree.now,
        status="",
        kind=draft.kind,
        executor=draft.executor,
        agent=draft.agent,
        workflow=draft.workflow,
        spec_hash=draft.spec_hash,
        step=draft.step,
        item=draft.item,
        expires_at=draft.expires_at,
        state=dict(draft.state),
        input=draft.input,
        output_schema=draft.output_schema,
        memory=draft.memory,
        **fields,
    )
    run = Run.of(columns)
    tree.add(run)
    return run
