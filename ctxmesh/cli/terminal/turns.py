"""One turn of a conversation, told as it happens."""

from collections.abc import Callable

from ctxmesh.client import Client
from ctxmesh.failures import Status
from ctxmesh.wire import Event, Run


def narrate(
    client: Client,
    run_id: str,
    tell: Callable[[str], None],
    type_out: Callable[[Event], None] = lambda _: None,
    ask: Callable[[Run], None] | None = None,
) -> Run:
    """Tell of each delegation and handoff, and return the run that answers the user.

    `ask` is given each run that has a question for the user.
    """
    while True:
        for event in client.stream(run_id):
            if ask and (asker := _asker(client, event)):
                ask(asker)
            elif remark := _remark(event):
                tell(remark)
            elif event.type == "delta" and event.run_id == run_id:
                type_out(event)
        run = client.run(run_id)
        if run.handoff_to_run_id is None:
            return run
        run_id = run.handoff_to_run_id


def _asker(client: Client, event: Event) -> Run | None:
    if not (event.run_id and event.type == "status" and event.data["status"] == Status.REQUIRES_ACTION):
        return None
    action = (run := client.run(event.run_id)).requires_action
    return run if action and action.kind == "input" and action.as_json().get("by") == "owner" else None


def _remark(event: Event) -> str | None:
    source, target = event.data.get("from"), event.data.get("to")
    match event.type:
        case "delegation":
            return f"{source} asks {target}"
        case "transfer":
            return f"{source} hands the conversation to {target}"
        case "route_error":
            return f"{source} was refused {target or event.data.get('tool')}: {event.data.get('code')}"
        case "status" if event.data.get("status") == Status.REQUIRES_ACTION:
            return f"a decision is needed: ctxmesh approve {event.run_id}"
    return None
