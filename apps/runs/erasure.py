"""Erasing runs with all that they stored, in one transaction.

A run's text is also in the runs that took it over, so those go too: the other ends of its handoffs, the deliveries of
its messages, and its forks.
"""

from collections import defaultdict
from collections.abc import Collection
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet, TextField, Value
from django.db.models.functions import Concat

from apps.accounts import audit
from apps.accounts.models import AuditEntry
from apps.core.prepared import execute
from apps.runs import payloads, terms
from apps.runs.models import Event, IdempotencyKey, PayloadPart, Pin, Run, RunTerm, Stream, TurnEntry
from apps.runs.queries import PAYLOAD_COLUMNS
from apps.runs.runtime import hooks
from ctxmesh.engine.pins import INLINE
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller

KEPT_IN_AUDIT = frozenset({"agent", "workflow", "step", "kind", "fromStep", "run", "owner", "signal"})
"""The details of an audit entry that hold only names. Any other, such as a decision's reason, goes with its run."""

_REFERENCES = f"""
    SELECT DISTINCT found[1]::uuid FROM runs_run,
        regexp_matches(concat({", ".join(PAYLOAD_COLUMNS)}), '{payloads.REFERENCE.pattern}', 'g') found
    WHERE referenced_bytes > 0
    AND root_id = ANY(ARRAY(SELECT id FROM runs_run WHERE stream_id = %s AND parent_id IS NULL))
"""
# A workflow names a kept value in its state until the step is left, and in an event from then on.
_KEPT_VALUES = """
    SELECT DISTINCT found[1]::uuid FROM (
        SELECT data FROM runs_event WHERE stream_id = %(stream)s AND type IN ('step', 'signal')
        UNION ALL SELECT state FROM runs_run
        WHERE root_id = ANY(ARRAY(SELECT id FROM runs_run WHERE stream_id = %(stream)s AND parent_id IS NULL))
    ) documents, regexp_matches(data, '"value":"([0-9a-f]{32})"', 'g') found
"""
_NESTED_REFERENCES = f"""
    SELECT DISTINCT found[1]::uuid FROM runs_payloadpart,
        regexp_matches(text, '{payloads.REFERENCE.pattern}', 'g') found
    WHERE id = ANY(%s)
"""


@transaction.atomic
def erase(caller: Caller, stream_id: UUID, root_id: UUID | None = None) -> None:
    """Erase one root's tree or, with no root, a whole conversation. The caller may control what is named."""
    pending, pin_ids = [(stream_id, root_id)], set[str]()
    while pending:
        stream_id, root_id = pending.pop()
        stream = Stream.objects.select_for_update().filter(id=stream_id).first()
        roots = _roots_of(stream_id)
        if stream is None or (root_id and root_id not in roots):
            continue  # someone else has just erased it
        chosen = _related(roots, root_id) if root_id else set(roots)
        for each in chosen:
            _require_erasable(caller, stream, roots[each])
        runs = Run.objects.filter(root_id__in=chosen)
        pending += _forks_of(runs)  # no more can come: a fork is made under the lock of its source
        pin_ids |= set(runs.exclude(pin_id=None).order_by().values_list("pin_id", flat=True).distinct())  # type: ignore[arg-type]
        count = _delete_trees(stream_id, chosen)
        if root_id is None or (len(chosen) == len(roots) and stream.conversation_owner_id is None):
            _delete_stream(stream_id)
        else:
            _delete_unused_parts(stream_id)
        target = f"Run/{root_id}" if root_id else f"Conversation/{stream_id}"
        audit.record(caller, "erase", stream.namespace, target, {"runs": count})
    _delete_unused_inline_pins(pin_ids)


# What goes


def _roots_of(stream_id: UUID) -> dict[UUID, Run]:
    roots = Run.objects.filter(stream_id=stream_id, parent_id=None)
    return roots.only("status", "user_id", "context", "handoff_from_id", "handoff_to_id", "sender_id").in_bulk()


def _related(roots: dict[UUID, Run], root_id: UUID) -> set[UUID]:
    """Return the root, and each of its stream's roots that has its text."""
    deliveries = [each for each in roots.values() if each.sender_id]
    senders = dict(Run.objects.filter(id__in=[each.sender_id for each in deliveries]).values_list("id", "root_id"))
    by_sender, by_message = defaultdict(list), defaultdict(list)
    for each in deliveries:
        by_sender[senders.get(each.sender_id)].append(each.id)  # type: ignore[arg-type]
        by_message[each.context["message_id"]].append(each.id)
    found, pending = set(), [root_id]
    while pending:
        if (root := roots.get(pending.pop())) and root.id not in found:
            found.add(root.id)
            pending += filter(None, (root.handoff_from_id, root.handoff_to_id))
            pending += by_sender[root.id] + by_message[root.context.get("message_id")]
    return found


def _forks_of(runs: QuerySet[Run]) -> list[tuple[UUID, UUID]]:
    wanted = [terms.fork_of(each) for each in runs.filter(kind="workflow").values_list("id", flat=True)]
    return list(Run.objects.filter(terms__term__in=wanted).values_list("stream_id", "id"))


def _require_erasable(caller: Caller, stream: Stream, root: Run) -> None:
    if not (caller.can_edit(stream.namespace) or caller.user_id in (root.user_id, stream.conversation_owner_id)):
        raise Refusal(403, "forbidden", "Another user's fork would be erased too, and that takes the role editor.")
    if not root.is_final:
        relation = ", a fork," if "forked_from" in root.context else ", a message," if root.sender_id else ""
        message = f"Nothing was erased, because run {root.id}{relation} is {root.status}. Cancel it, or let it end."
        raise Refusal(409, "not_finished", message)


# Deleting it


def _delete_trees(stream_id: UUID, root_ids: Collection[UUID]) -> int:
    runs = Run.objects.filter(root_id__in=root_ids)
    ids = runs.values("id")
    for model, field in hooks.erased_with_run:
        model._default_manager.filter(**{field: stream_id}, run_id__in=ids).delete()
    for rows in (TurnEntry.objects, IdempotencyKey.objects, RunTerm.objects):
        rows.filter(run_id__in=ids).delete()
    Event.objects.filter(stream_id=stream_id, root_id__in=root_ids).delete()
    targets = runs.values_list(Concat(Value("Run/"), "id", output_field=TextField()))
    entries = list(AuditEntry.objects.filter(target__in=targets))
    for entry in entries:
        entry.detail = {key: value for key, value in entry.detail.items() if key in KEPT_IN_AUDIT}
    AuditEntry.objects.bulk_update(entries, ["detail"], batch_size=500)
    return runs.delete()[0]


def _delete_stream(stream_id: UUID) -> None:
    for model, field in hooks.pruned_with_stream:
        model._default_manager.filter(**{field: stream_id}).delete()
    PayloadPart.objects.filter(stream_id=stream_id).delete()
    Stream.objects.filter(id=stream_id).delete()


def _delete_unused_parts(stream_id: UUID) -> None:
    """Delete the large values that none of the stream's remaining runs refers to."""
    used, found = set[UUID](), {each for (each,) in execute(_REFERENCES, [stream_id])}
    found |= {each for (each,) in execute(_KEPT_VALUES, {"stream": stream_id})}
    while found:
        used |= found
        found = {each for (each,) in execute(_NESTED_REFERENCES, [list(found)])} - used
    PayloadPart.objects.filter(stream_id=stream_id).exclude(id__in=used).delete()


def _delete_unused_inline_pins(pin_ids: Collection[str]) -> None:
    """Delete the specs that came with a start, or from a planner, unless another run has the very same."""
    inline = [pin.id for pin in Pin.objects.filter(id__in=pin_ids) if INLINE in pin.specs]
    # Locked first, so that the query for its runs sees one that was just being started with it.
    for pin in Pin.objects.filter(id__in=inline).order_by("id").select_for_update().only("id"):
        if not Run.objects.filter(pin_id=pin.id).exists():
            pin.delete()
