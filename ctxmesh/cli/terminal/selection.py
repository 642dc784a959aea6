"""Choosing runs by filters on the command line, and acting on all that match."""

import time
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import wraps
from typing import Any

import click

from ctxmesh import moments
from ctxmesh.cli.terminal import options, printing, runs
from ctxmesh.client import Unreachable
from ctxmesh.errors import Refusal
from ctxmesh.wire import Run

Filters = dict[str, Any]
"""Those that were given, as arguments for `Client.runs`."""


class Moment(click.ParamType):  # type: ignore[type-arg]  # the SDK allows a click where it is not generic
    """An option whose value is an age, or a date or time in ISO 8601. As in all output, UTC is the default."""

    name = "when"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        if moment := moments.parse(value, "ago"):
            return moment
        raise click.BadParameter("should be an age such as 90m, 12h or 7d, or a time such as 2026-12-24T18:00")


_OPTIONS = {
    "labels": options.labels("Only runs with this label."),
    "status": click.option("--status", help="Only runs with this status."),
    "workflow": click.option("--workflow", metavar="NAME", help="Only runs of this workflow."),
    "agent": click.option("--agent", metavar="NAME", help="Only runs of this agent."),
    "team": click.option("--team", metavar="NAME", help="Only runs of this team."),
    "user": click.option("--user", metavar="NAME", help="Only this user's runs."),
    "conversation_id": click.option("--conversation", "conversation_id", metavar="ID", help="Only its runs."),
    "created_after": click.option("--created-after", type=Moment(), help="An age such as 2h, or a time."),
    "created_before": click.option("--created-before", type=Moment(), help="An age such as 7d, or a time."),
}

yes = click.option("--yes", is_flag=True, help="Act on all the runs that match. Without it they are only listed.")


def filters(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options that choose runs to a command, and pass it those that were given as `filters`."""

    @wraps(function)
    def gathered(*arguments: Any, **parameters: Any) -> None:
        given = {name: value for name in _OPTIONS if (value := parameters.pop(name)) is not None}
        function(*arguments, filters=given, **parameters)

    for option in reversed(_OPTIONS.values()):
        option(gathered)
    return gathered


def require_one(run_id: str | None, filters: Filters) -> None:
    if (run_id is None) == (not filters):
        raise click.UsageError("Give either a run's id, or filters such as --label order=A-17.")


def show(found: Sequence[Run], output: str, when_empty: str) -> None:
    if output != "text":
        printing.data([each.as_json() for each in found], output)
        return
    columns: dict[str, Callable[[Run], str]] = {
        "ID": lambda run: run.id,
        "OF": runs.subject,
        "STATUS": lambda run: run.status,
        "USER": lambda run: run.user or "",
        "CREATED (UTC)": lambda run: f"{run.created_at:%F %T}",
    }
    if any(run.labels for run in found):
        columns["LABELS"] = lambda run: ",".join(f"{key}={value}" for key, value in run.labels.items())
    printing.table(list(columns), [[cell(run) for cell in columns.values()] for run in found], when_empty)


def act_on(found: Sequence[Run], verb: str, act: Callable[[Run], Run], is_confirmed: bool, output: str) -> None:
    """List the runs, and act on each if that is confirmed. One that is refused does not stop the rest."""
    if output == "text" or not is_confirmed:
        show(found, output, f"No runs to {verb}.")
    if found and not is_confirmed:
        raise click.ClickException(f"Nothing was done. Add --yes to {verb} {len(found):,} run{'s' * (len(found) > 1)}.")
    results = []
    for run in found:
        try:
            results.append(result := _within_rate_limit(act, run))
        except Unreachable:
            raise
        except Refusal as refusal:
            printing.note(f"Run {run.id}: {refusal.code}: {refusal.message}", "red")
            continue
        if output == "text":
            printing.say(f"Run {run.id}: {'' if result.id == run.id else f'now run {result.id}, '}{result.status}")
    if output != "text" and is_confirmed:
        printing.data([each.as_json() for each in results], output)
    if len(results) < len(found):
        raise click.exceptions.Exit(1)


def _within_rate_limit(act: Callable[[Run], Run], run: Run) -> Run:
    while True:
        try:
            return act(run)
        except Refusal as refusal:
            if refusal.code != "rate_limited":
                raise
            printing.note(refusal.message)
            time.sleep(refusal.retry_after or 1)
