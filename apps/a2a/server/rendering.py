"""A run as an A2A task."""

from typing import Any

from a2a.types import Artifact, Message, Part, Role, Task, TaskState, TaskStatus

from apps.a2a import parts
from apps.a2a.models import ServedTask
from apps.runs.models import Run
from ctxmesh.failures import Status

STATES = {
    Status.QUEUED: TaskState.TASK_STATE_WORKING,
    Status.RUNNING: TaskState.TASK_STATE_WORKING,
    Status.WAITING: TaskState.TASK_STATE_WORKING,
    # Not INPUT_REQUIRED: the client may be an agent, and an approval is a person's to give, outside the protocol.
    Status.REQUIRES_ACTION: TaskState.TASK_STATE_AUTH_REQUIRED,
    Status.SUCCEEDED: TaskState.TASK_STATE_COMPLETED,
    Status.FAILED: TaskState.TASK_STATE_FAILED,
    Status.EXPIRED: TaskState.TASK_STATE_FAILED,
    Status.CANCELLED: TaskState.TASK_STATE_CANCELED,
}


def task_of(served: ServedTask, with_artifacts: bool = True) -> Task:
    run = served.run
    ids: dict[str, Any] = {"task_id": str(served.id), "context_id": served.context_id}
    # A handoff that came just after the task was read leaves it working.
    status = Status.RUNNING if run.handoff_to_id else Status(run.status)
    task = Task(
        id=str(served.id),
        context_id=served.context_id,
        status=TaskStatus(state=STATES[status], timestamp=run.finished_at or run.created_at),
        metadata={"runId": str(run.id), "traceId": run.trace_id},
    )
    if asker := asker_of(served):
        task.status.state = TaskState.TASK_STATE_INPUT_REQUIRED
        task.status.message.CopyFrom(_question(asker, ids))
    elif words := _words(run):
        said = [Part(text=words.encode(errors="replace").decode())]
        task.status.message.CopyFrom(Message(message_id=f"{run.id}:{status}", role=Role.ROLE_AGENT, parts=said, **ids))
    if run.error:
        task.metadata["errorType"] = run.error["type"]
    if status == Status.SUCCEEDED and with_artifacts:
        task.artifacts.append(Artifact(artifact_id="output", name="output", parts=[parts.part_of(run.output)]))
    return task


def asker_of(served: ServedTask) -> Run | None:
    """Return the run whose question the task's reader may answer, unless it has just been answered."""
    if (asker_id := getattr(served, "asker_id", None)) is None:
        return None
    asker = Run.objects.only("action").get(id=asker_id)
    return asker if asker.action and asker.action["kind"] == "input" else None


def _question(asker: Run, ids: dict[str, Any]) -> Message:
    action = asker.action
    form = {key: action[key] for key in ("schema", "input") if parts.is_carried_exactly(action[key])}
    said, metadata = [parts.part_of(action["prompt"])], {"ctxmesh": form}
    return Message(message_id=f"{asker.id}:{action['id']}", role=Role.ROLE_AGENT, parts=said, metadata=metadata, **ids)


def _words(run: Run) -> str | None:
    if run.action:
        what = "answer" if run.action["kind"] == "input" else "approval"
        return f"It waits for a person's {what}. They give it in the admin, or with `ctxmesh approve {run.id}`."
    return f"{run.error['type']}: {run.error['message']}" if run.error else None
