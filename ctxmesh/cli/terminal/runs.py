"""This module shows a run as a tree, and follows one until it ends."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import click
from rich.console import Console
from rich.live import Live
from rich.text import Text
from rich.tree import Tree

from ctxmesh.cli.terminal import printing
from ctxmesh.cli.terminal.text import one_line
from ctxmesh.client import Client
from ctxmesh.failures import Status
from ctxmesh.wire import RequiredAction, Run

NEEDS_A_PERSON = 3
"""The exit status when a run has paused for a decision."""
MAX_RUNS_SHOWN = 200

_MARKS = {
    Status.QUEUED: ("·", "dim"),
    Status.RUNNING: ("▶", "cyan"),
    Status.WAITING: ("…", "blue"),
    Status.REQUIRES_ACTION: ("?", "yellow"),
    Status.SUCCEEDED: ("✓", "green"),
    Status.FAILED: ("✗", "red"),
    Status.CANCELLED: ("-", "dim"),
    Status.EXPIRED: ("✗", "red"),
}


def subject(run: Run) -> str:
    return f"{run.kind}/{(run.workflow if run.kind in ('workflow', 'body') else run.agent) or '(unnamed)'}"


def console(stderr: bool = False) -> Console:
    """Return a console. A pipe has no width to fit, so nothing is wrapped or cut there."""
    screen = Console(stderr=stderr)
    return screen if screen.is_terminal else Console(stderr=stderr, width=1000)


def tree(runs: Sequence[Run], *, ids: bool = False) -> Tree:
    """Return the runs as a tree. They come oldest first, so each finds its parent already there."""
    root = Tree(_label(runs[0], ids), guide_style="dim")
    nodes: dict[str | None, Tree] = {runs[0].id: root}
    for run in runs[1:]:
        nodes[run.id] = nodes.get(run.parent_run_id, root).add(_label(run, ids))
    return root


def follow(client: Client, run: Run, screen: Console) -> Run:
    """Show the run's tree until it is final or needs a person: live in a terminal, elsewhere once at the end."""
    told: set[str] = set()
    read_tree = partial(client.tree, run.id, most=MAX_RUNS_SHOWN)
    with Live(console=screen, auto_refresh=False, transient=True) as live:
        while True:
            with suppress(TimeoutError):
                client.wait(run.id, 0.25 if screen.is_terminal else 1)
                break
            if undecided(client, run):
                break
            runs = client.patiently(read_tree)
            if screen.is_terminal:
                live.update(tree(runs), refresh=True)
                continue
            for each in runs:
                if each.waiting_for and (line := f"{subject(each)}: {each.waiting_for.message}") not in told:
                    told.add(line)
                    screen.print(Text(f"Waiting: {one_line(line, 300)}"))
    runs = client.patiently(read_tree)
    screen.print(tree(runs))
    if len(runs) == MAX_RUNS_SHOWN:
        screen.print(Text(f"These are the first {MAX_RUNS_SHOWN}. `ctxmesh tree {run.id}` shows all.", "dim"))
    return runs[0]


def stop(client: Client, run_id: str) -> Run:
    """Cancel a run, or whichever has its conversation by now. It may have handed off since it was last seen."""
    while (run := client.cancel(run_id)).handoff_to_run_id:
        run_id = run.handoff_to_run_id
    return run


def undecided(client: Client, run: Run) -> list[Run]:
    """Return the runs that wait for a decision, among this one and its descendants."""
    paused = client.patiently(lambda: list(client.within(run.namespace).runs(status=Status.REQUIRES_ACTION)))
    related = [each for each in paused if each.root_run_id == run.root_run_id]
    if not related or run.parent_run_id is None:
        return related
    subtree = {each.id for each in client.patiently(lambda: client.tree(run.id))}
    return [each for each in related if each.id in subtree]


def report(client: Client, run: Run, output: str, wait: bool) -> None:
    """Follow a run that was just started to its end, print its output, and exit as it ended."""
    if wait:
        printing.note(f"Run {run.id}")
        try:
            run = follow(client, run, console(stderr=True))
        except KeyboardInterrupt:
            printing.note(f"The run carries on. `ctxmesh cancel {run.id}` stops it.")
            raise click.exceptions.Exit(130) from None
    if output != "text":
        printing.data(run.as_json(), output)
    elif not wait:
        printing.say(run.id)
    elif run.status == Status.SUCCEEDED:
        printing.data(run.output)
    if wait and not run.is_final:
        for each in undecided(client, run):
            printing.note(f"A decision is needed: ctxmesh approve {each.id}", "yellow")
        raise click.exceptions.Exit(NEEDS_A_PERSON)
    if wait and run.status != Status.SUCCEEDED:
        printing.note(f"Error: {ending(run)}", "red")
        raise click.exceptions.Exit(1)


def ending(run: Run) -> str:
    if run.error is None:
        return f"the run is {run.status}"
    where = f" at step {run.error.node}" if run.error.node else ""
    return f"{run.error.type}{where}: {run.error.message}"


def _label(run: Run, with_id: bool) -> Text:
    mark, style = _MARKS[run.status]
    label = Text.assemble((f"{mark} ", style), no_wrap=True, overflow="ellipsis")
    if run.step:
        label.append(f"{one_line(run.step)}{'' if run.item is None else f'[{run.item}]'} ", "bold")
    label.append("body" if run.kind == "body" else one_line(subject(run)))
    label.append(f" {run.status}", style)
    if run.started_at:
        label.append(f" {((run.finished_at or datetime.now(UTC)) - run.started_at).total_seconds():.1f}s", "dim")
    if with_id:
        label.append(f" {run.id}", "dim")
    if run.error:
        label.append(f"  {run.error.type}: {one_line(run.error.message, 200)}", style)
    elif run.requires_action:
        label.append(f"  {one_line(_question(run.requires_action), 200)}", "yellow")
    elif run.waiting_for:
        label.append(f"  {one_line(run.waiting_for.message, 200)}", "yellow")
    elif run.handoff_to_run_id:
        label.append("  handed off", "dim")
    elif run.status == Status.SUCCEEDED:
        label.append(f"  {one_line(printing.as_text(run.output), 70)}", "dim")
    return label


def _question(action: RequiredAction) -> str:
    """Return what a person is asked. A step that asks has no run of its own, so this is where it is named."""
    asked, step = action.prompt or "needs approval", getattr(action, "step", None)
    return f"{step}: {asked}" if step else asked
