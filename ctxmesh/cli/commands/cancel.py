"""Cancel a run and all below it, or each unfinished root run that matches the filters."""

import click

from ctxmesh.cli.terminal import options, printing, runs, selection
from ctxmesh.client import Client


@click.command(help=__doc__)
@click.argument("run_id", metavar="[RUN]", required=False)
@selection.filters
@selection.yes
@options.api_client
def command(client: Client, run_id: str | None, filters: selection.Filters, yes: bool, output: str) -> None:
    selection.require_one(run_id, filters)
    if run_id is None:
        # Newest first, so that a message which waits for its turn does not get it as the one before is cancelled.
        found = list(client.runs(root=True, finished=False, **filters))
        selection.act_on(found, "cancel", lambda run: runs.stop(client, run.id), yes, output)
        return
    run = client.cancel(run_id)
    if output == "text":
        printing.say(f"Run {run.id}: {run.status}")
    else:
        printing.data(run.as_json(), output)
