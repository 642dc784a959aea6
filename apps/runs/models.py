"""The engine's tables. The engine reaches them through `store`; these models are for queries and for deleting."""

from typing import Any, Self

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import F, Q
from django.db.models.base import ModelState
from django.db.models.functions import Now

from apps.core.fields import JSONText, stored_bytes
from apps.runs.payloads import PayloadText
from apps.runs.queries import RUN_COLUMNS
from ctxmesh.engine import runs
from ctxmesh.failures import FINAL, Status

_FINAL = sorted(status.value for status in FINAL)
_UNFINISHED = sorted(status.value for status in Status if status not in FINAL)


class Stream(models.Model):
    """One run tree, or all the trees of one conversation. Its row is their lock, and it numbers their events."""

    id = models.UUIDField(primary_key=True)
    namespace = models.CharField(max_length=63)
    last_seq = models.BigIntegerField(default=0)
    hops = models.IntegerField(db_default=0)
    conversation_owner_id = models.IntegerField(null=True)

    def __str__(self) -> str:
        return str(self.id)


class Run(runs.RunProperties, models.Model):
    """One invocation of an agent, a workflow or a body of its steps.

    Other runs are named by plain ids: a foreign key would lock the parent and the root at every step.
    """

    id = models.UUIDField(primary_key=True)
    namespace = models.CharField(max_length=63)
    kind = models.TextField(choices=[(kind, kind) for kind in ("agent", "workflow", "body")])
    executor = models.TextField()
    workflow = models.TextField(null=True)
    agent = models.TextField(null=True)
    step = models.TextField(null=True)
    item = models.IntegerField(null=True, help_text="Its index in a map, or its iteration of a loop.")
    spec_hash = models.TextField(null=True)
    pin_id = models.TextField(null=True)
    agent_revision = models.IntegerField(null=True)
    user_id = models.IntegerField()
    username = models.TextField()
    trace_id = models.TextField()

    stream_id = models.UUIDField()
    ordinal = models.BigIntegerField(help_text="Orders the runs of a stream by birth.")
    root_id = models.UUIDField()
    parent_id = models.UUIDField(null=True)
    position = models.IntegerField(null=True, help_text="Its index among its parent's children.")
    lineage = ArrayField(models.UUIDField(), help_text="Its ancestors, root first.")
    sender_id = models.UUIDField(null=True, help_text="The run whose asynchronous message this root delivers.")
    conversation_id = models.TextField(null=True)
    handoff_from_id = models.UUIDField(null=True)
    handoff_to_id = models.UUIDField(null=True)

    status = models.TextField(choices=[(status.value, status.value) for status in Status])
    error = JSONText(null=True)
    action = JSONText(null=True, help_text="What a person is asked to decide.")
    approver = models.TextField(null=True, help_text="Who may decide that: `owner`, `any_editor` or `editor`.")
    waiting_for = JSONText(null=True, help_text="What holds it up, unless that is a worker, a person or its sub-runs.")
    awaited_signal = models.TextField(null=True)
    state = JSONText(help_text="Its executor's progress: small, and loaded at every step.")
    context = JSONText(help_text="What it was told when it was made.")
    version = models.SmallIntegerField(db_default=1, help_text="Of the format of its state and its context.")

    attempt = models.IntegerField(default=0, help_text="Raised by each claim, which fences off the last one.")
    worker_id = models.UUIDField(null=True)
    lost_leases = models.IntegerField(default=0)
    due_at = models.DateTimeField(null=True, help_text="When a worker should next look at it.")
    expires_at = models.DateTimeField(null=True, help_text="When its own timeout ends.")
    deadline = models.DateTimeField(null=True, help_text="That, or the earlier end of what it waits for.")

    children = models.IntegerField(default=0)
    open_children = models.IntegerField(default=0)
    spawns = models.IntegerField(default=0, help_text="Spent below it, at any depth.")
    delegations = models.IntegerField(default=0)
    input_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    cached_input_tokens = models.BigIntegerField(db_default=0)
    cost_usd = models.FloatField(null=True, help_text="Null if the cost of any of its tokens is unknown.")
    span_pending = models.BooleanField(default=False, help_text="It has ended, and its span is yet to be exported.")

    created_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    # Payloads can be large, so the engine loads each only when it needs it.
    input = PayloadText(null=True)
    output = PayloadText(null=True)
    output_schema = PayloadText(null=True)
    reused = PayloadText(null=True, help_text="For a fork: the outputs that it took over, by step.")
    referenced_bytes = models.IntegerField(db_default=0, help_text="The size of those that are stored as parts.")

    BYTES = F("referenced_bytes") + stored_bytes("input", "output", "action")
    """About how large a run is when it is shown. PostgreSQL knows that without reading its payloads."""

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["parent_id", "position"], name="run_unique_by_position"),
            models.CheckConstraint(
                name="run_finished_when_final",
                condition=Q(status__in=_UNFINISHED, finished_at=None)
                | Q(status__in=_FINAL, finished_at__isnull=False, open_children=0, due_at=None, deadline=None),
            ),
            models.CheckConstraint(
                name="run_leased_while_running",
                condition=Q(status="running", worker_id__isnull=False) | (~Q(status="running") & Q(worker_id=None)),
            ),
            models.CheckConstraint(
                name="run_error_when_unsuccessful",
                condition=Q(status__in=["cancelled", "expired", "failed"], error__isnull=False)
                | Q(status__in=[*_UNFINISHED, "succeeded"], error__isnull=True),
            ),
            models.CheckConstraint(
                name="run_action_when_required",
                condition=Q(status="requires_action", action__isnull=False)
                | (~Q(status="requires_action") & Q(action__isnull=True)),
            ),
            models.CheckConstraint(
                name="run_open_children_counted",
                condition=Q(open_children__gte=0, open_children__lte=models.F("children")),
            ),
        ]
        indexes = [
            models.Index(name="run_tree", fields=["root_id", "ordinal"]),
            models.Index(name="run_newest", fields=["created_at", "id"]),
            models.Index(name="run_newest_in_namespace", fields=["namespace", "created_at", "id"]),
            models.Index(
                name="run_of_workflow", fields=["workflow", "created_at"], condition=Q(workflow__isnull=False)
            ),
            models.Index(name="run_of_agent", fields=["agent", "created_at"], condition=Q(agent__isnull=False)),
            models.Index(name="run_of_user", fields=["user_id", "created_at"]),
            models.Index(name="run_newest_root", fields=["created_at", "id"], condition=Q(parent_id=None)),
            models.Index(
                name="run_newest_unsuccessful",
                fields=["status", "created_at"],
                condition=Q(status__in=["cancelled", "expired", "failed", "requires_action"]),
            ),
            models.Index(
                name="run_root_failed_at",
                fields=["finished_at"],
                condition=Q(parent_id=None, status__in=["expired", "failed"]),
            ),
            models.Index(
                name="run_in_conversation",
                fields=["conversation_id", "created_at"],
                condition=Q(conversation_id__isnull=False),
            ),
            models.Index(name="run_root_in_stream", fields=["stream_id"], condition=Q(parent_id=None)),
            models.Index(name="run_unfinished", fields=["namespace", "status"], condition=Q(finished_at=None)),
            models.Index(name="run_due", fields=["namespace", "due_at"], condition=Q(due_at__isnull=False)),
            models.Index(name="run_deadline", fields=["deadline"], condition=Q(deadline__isnull=False)),
            models.Index(name="run_leased", fields=["worker_id"], condition=Q(worker_id__isnull=False)),
            models.Index(
                name="run_parked",
                fields=["namespace", "agent", "created_at"],
                condition=Q(status="queued", due_at=None, agent__isnull=False),
            ),
            models.Index(
                name="run_awaiting_signal",
                fields=["root_id", "awaited_signal", "ordinal"],
                condition=Q(awaited_signal__isnull=False),
            ),
            models.Index(name="run_of_pin", fields=["pin_id"], condition=Q(pin_id__isnull=False)),
            models.Index(name="run_span_pending", fields=["finished_at"], condition=Q(span_pending=True)),
        ]

    def __str__(self) -> str:
        return f"{self.label} {self.id}"

    @classmethod
    def of(cls, run: runs.Run) -> Self:
        """Return the model of a run as the engine has it. The payloads that are not at hand load when they are read."""
        at_hand = {"output": None} if not run.is_final else {}
        return cls.from_columns({name: getattr(run, name) for name in RUN_COLUMNS} | at_hand | run.payloads)

    @classmethod
    def from_columns(cls, columns: dict[Any, Any]) -> Self:
        """Return a run that defers its other columns. This is several times quicker than Django's constructor."""
        run = cls.__new__(cls)
        run.__dict__.update(columns, _state=ModelState())
        run._state.adding, run._state.db = False, "default"
        return run

    def shown(self) -> Any:
        """Return the run as the API shows it."""
        return self.as_json(self.input, self.output)


class RunTerm(models.Model):
    """One of the `terms` by which a root run can be looked up."""

    pk = models.CompositePrimaryKey("run_id", "term")
    run = models.ForeignKey(Run, models.DO_NOTHING, "terms", db_constraint=False, db_index=False)
    term = models.UUIDField()
    created_at = models.DateTimeField(help_text="Its run's.")

    class Meta:
        indexes = [models.Index(name="runterm_newest", fields=["term", "created_at", "run"])]

    def __str__(self) -> str:
        return f"{self.term} of {self.run_id}"


class PayloadPart(models.Model):
    """A value that the runs of one stream refer to: a large part of a payload, a step's own output, or a signal."""

    id = models.UUIDField(primary_key=True, help_text="A digest of its stream and its text.")
    stream_id = models.UUIDField(db_index=True)
    text = models.TextField()

    def __str__(self) -> str:
        return str(self.id)


class TurnEntry(models.Model):
    """One entry in the log of an agent's turns. Entries are added, and never changed."""

    pk = models.CompositePrimaryKey("run_id", "seq")
    run_id = models.UUIDField()
    seq = models.IntegerField()
    at = models.DateTimeField()
    data = JSONText()

    def __str__(self) -> str:
        return f"{self.run_id} #{self.seq}"


class UnfinishedCount(models.Model):
    """One share of the number of a namespace's unfinished runs. Each session has its own, so none waits for another."""

    pk = models.CompositePrimaryKey("namespace", "backend")
    namespace = models.CharField(max_length=63)
    backend = models.IntegerField(help_text="The session's process id, or 0 for shares that have been merged.")
    count = models.BigIntegerField()

    def __str__(self) -> str:
        return f"{self.namespace} {self.count:+}"


class Event(models.Model):
    pk = models.CompositePrimaryKey("stream_id", "seq")
    stream_id = models.UUIDField()
    seq = models.BigIntegerField()
    root_id = models.UUIDField()
    run_id = models.UUIDField()
    type = models.TextField()
    at = models.DateTimeField()
    data = JSONText()

    def __str__(self) -> str:
        return f"{self.type} #{self.seq}"


class Worker(models.Model):
    """A worker's heartbeat, which is the lease on all of its runs. That of a lost worker is kept for a day."""

    id = models.UUIDField(primary_key=True)
    name = models.TextField()
    slots = models.IntegerField()
    lease_ends_at = models.DateTimeField()
    backend_pid = models.IntegerField(null=True, help_text="Its heartbeat's session, unless a pooler is in between.")

    def __str__(self) -> str:
        return self.name


class IdempotencyKey(models.Model):
    id = models.TextField(primary_key=True, help_text="A digest of the key and its owner.")
    request_digest = models.TextField()
    run_id = models.UUIDField(null=True, db_index=True)

    def __str__(self) -> str:
        return self.id


class Pin(models.Model):
    """A workflow and all that it refers to, as they were when a run started. Runs with the same specs share one."""

    id = models.TextField(primary_key=True, help_text="A digest of the specs.")
    specs = JSONText(help_text="By name. A spec that was given inline has the empty name.")
    used_at = models.DateTimeField(db_default=Now(), help_text="When a run last started with it, to within an hour.")

    class Meta:
        db_table = "workflows_pin"

    def __str__(self) -> str:
        return self.id
