"""Which runs, and which of their events, a user may see."""

from collections.abc import Callable
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet

from apps.core import fairness
from apps.core.prepared import execute
from apps.runs import payloads, queries, store
from apps.runs.models import Event, Run
from ctxmesh import guests
from ctxmesh.errors import not_found
from ctxmesh.failures import Status
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller

STARTED_BY_A_PERSON = Q(parent_id=None, sender_id=None)
"""The only runs that a guest sees. One that delivers an agent's message is a root too, and is not among them."""


def visible_to(caller: Caller, owner: str = "user_id") -> Q:
    """Return a filter for any model with a namespace and an owner."""
    if caller.is_superuser:
        return Q()
    wholly = [namespace for namespace in caller.roles if caller.can_see_all(namespace)]
    return Q(namespace__in=wholly) | Q(namespace__in=list(caller.roles), **{owner: caller.user_id})


def can_see(caller: Caller, namespace: str, owner_id: int) -> bool:
    return caller.can_see_all(namespace) or (caller.can_read(namespace) and owner_id == caller.user_id)


def runs(caller: Caller) -> QuerySet[Run]:
    found = _with_sub_runs(caller)
    return found.filter(STARTED_BY_A_PERSON | ~Q(namespace__in=caller.guest_in)) if caller.guest_in else found


def shown(caller: Caller, run: Run) -> Json:
    """Return the run as the API shows it to this caller."""
    return guests.run(run.shown()) if caller.is_guest(run.namespace) else run.shown()


def load(run_id: UUID) -> Run | None:
    """Load a run with its input and output, whoever may see it. Clients poll, so this does without the ORM."""
    if (values := execute(queries.RUN_FOR_DISPLAY, [run_id]).fetchone()) is None:
        return None
    input, output = payloads.load(values[-2:])
    row = store.parse_documents(dict(zip(queries.RUN_COLUMNS, values, strict=False)))
    return Run.from_columns(row | {"input": input, "output": output})


def run(caller: Caller, run_id: UUID, also: Callable[[Run], bool] = lambda run: False) -> Run:
    """Return a run that the caller may see. From here on, their request counts against the run's namespace.

    `also` lets a guest have a run of theirs that no person started.
    """
    if (found := load(run_id)) and can_see(caller, found.namespace, found.user_id):
        is_hidden = caller.is_guest(found.namespace) and (found.parent_id or found.sender_id) and not also(found)
        if not is_hidden:
            fairness.claim_namespace(found.namespace)
            return found
    raise not_found("The run")


def asks_its_owner(run: Run) -> bool:
    return run.approver == "owner"


def has_asked_its_owner(run: Run) -> bool:
    """Tell whether it asks its owner or once did, so that a second click learns that the first has counted."""
    decided = Event.objects.filter(stream_id=run.stream_id, run_id=run.id, type="approval")
    return asks_its_owner(run) or any(each.data.get("approver") == "owner" for each in decided)


def approvals(caller: Caller) -> QuerySet[Run]:
    """Return the runs that wait for a decision which this user may make."""
    editing = [namespace for namespace in caller.roles if caller.can_edit(namespace)]
    running = [namespace for namespace in caller.roles if caller.can_run(namespace)]
    mine = Q(namespace__in=editing) | Q(namespace__in=running, user_id=caller.user_id, approver="owner")
    waiting = _with_sub_runs(caller).filter(Q() if caller.is_superuser else mine, status=Status.REQUIRES_ACTION)
    return waiting.exclude(approver="editor", user_id=caller.user_id)


def subtree(top: Run) -> QuerySet[Run]:
    tree = Run.objects.filter(root_id=top.root_id).defer("output_schema", "reused")
    return tree.filter(Q(id=top.id) | Q(lineage__contains=[top.id])) if top.parent_id else tree


def events(top: Run) -> QuerySet[Event]:
    """Return the events of the run and its descendants."""
    of_tree = Event.objects.filter(stream_id=top.stream_id, root_id=top.root_id)
    return of_tree.filter(run_id__in=subtree(top).values("id")) if top.parent_id else of_tree


def for_a_guest(events: QuerySet[Event]) -> QuerySet[Event]:
    """Narrow events to those of the runs that a guest sees, and the pause of any other while it asks them."""
    its_run = Run.objects.filter(id=OuterRef("run_id"))
    seen = Q(Exists(its_run.filter(STARTED_BY_A_PERSON)), type__in=list(guests.EVENTS))
    asking = Q(Exists(its_run.filter(approver="owner")), type="status", data={"status": Status.REQUIRES_ACTION})
    return events.filter(seen | asking)


def _with_sub_runs(caller: Caller) -> QuerySet[Run]:
    return Run.objects.filter(visible_to(caller)).defer("output_schema", "reused")
