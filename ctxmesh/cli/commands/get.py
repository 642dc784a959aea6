"""List resources, runs or conversations, or show one."""

import sys
from itertools import islice

import click

from ctxmesh.cli.terminal import kinds, options, printing, selection
from ctxmesh.client import Client
from ctxmesh.wire import Run


@click.command(
    help=f"{__doc__}\n\nKIND is runs, conversations, or one of {', '.join(kinds.RESOURCES)}. KIND/NAME works too."
)
@click.argument("kind")
@click.argument("name", required=False)
@selection.filters
@click.option("--sub-runs", is_flag=True, help="List runs at any depth, and not only roots.")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="How many runs or conversations.")
@options.api_client
def command(
    client: Client, kind: str, name: str | None, filters: selection.Filters, sub_runs: bool, limit: int, output: str
) -> None:
    if name is None:
        kind, _, name = kind.partition("/")
    plural = kinds.plural(kind)
    limit = min(limit, sys.maxsize)  # the most that `islice` takes
    if plural == "runs" and not name:
        found = list(islice(client.runs(root=not sub_runs, **filters), limit))
        selection.show(found, output, f"No {'such ' * bool(filters)}runs in {client.namespace}.")
        return
    user = filters.pop("user", None) if plural == "conversations" and not name else None
    if filters or sub_runs:
        raise click.UsageError("Filters are for a list of runs. A list of conversations takes --user.")
    if plural == "runs":
        _show_run(client.run(name), output)
    elif plural == "conversations":
        _show_conversations(client, name, user, limit, output)
    else:
        _show_resources(client, plural, name, output)


def _show_conversations(client: Client, id: str, user: str | None, limit: int, output: str) -> None:
    found = [client.conversation(id)] if id else list(islice(client.conversations(user=user), limit))
    if output != "text":
        items = [each.as_json() for each in found]
        printing.data(items[0] if id else items, output)
        return
    rows = [(each.id, each.team or "", each.active_agent, each.owner, f"{each.created_at:%F %T}") for each in found]
    printing.table(("ID", "TEAM", "AGENT", "USER", "CREATED (UTC)"), rows, "There are no such conversations.")


def _show_resources(client: Client, plural: str, name: str, output: str) -> None:
    resources = [client.resource(plural, name)] if name else list(client.resources(plural))
    if output != "text":
        items = [each.as_json() for each in resources]
        printing.data(items[0] if name else {"apiVersion": "v1", "kind": "List", "items": items}, output)
        return
    rows = []
    for each in resources:
        remarks = each.fault or ", ".join(warning["code"] for warning in each.warnings)
        rows.append((each.name, str(not each.fault), str(each.metadata["generation"]), remarks))
    printing.table(("NAME", "VALIDATED", "GENERATION", "REMARKS"), rows, f"No {plural} in {client.namespace}.")


def _show_run(run: Run, output: str) -> None:
    if output == "text":
        selection.show([run], output, "")
    else:
        printing.data(run.as_json(), output)
