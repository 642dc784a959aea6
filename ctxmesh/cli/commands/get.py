"""List resources or runs, or show one."""

from itertools import islice

import click

from ctxmesh.cli.terminal import kinds, options, printing, runs
from ctxmesh.client import Client


@click.command(help=f"{__doc__}\n\nKIND is runs, or one of {', '.join(kinds.RESOURCES)}. KIND/NAME works too.")
@click.argument("kind")
@click.argument("name", required=False)
@click.option("--status", help="For runs: only those with this status.")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="For runs: how many to list.")
@options.api_client
def command(client: Client, kind: str, name: str | None, status: str | None, limit: int, output: str) -> None:
    if name is None:
        kind, _, name = kind.partition("/")
    if (plural := kinds.plural(kind)) == "runs":
        _runs(client, name, status, limit, output)
        return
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


def _runs(client: Client, run_id: str, status: str | None, limit: int, output: str) -> None:
    found = [client.run(run_id)] if run_id else list(islice(client.runs(status=status, root=True), limit))
    if output != "text":
        printing.data(found[0].as_json() if run_id else [each.as_json() for each in found], output)
        return
    rows = [(each.id, runs.subject(each), each.status, each.user or "", f"{each.created_at:%F %T}") for each in found]
    printing.table(("ID", "OF", "STATUS", "USER", "CREATED (UTC)"), rows, f"No runs in {client.namespace}.")
