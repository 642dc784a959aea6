"""Cancel a run and all below it."""

import click

from ctxmesh.cli.terminal import options, printing
from ctxmesh.client import Client


@click.command(help=__doc__)
@click.argument("run_id", metavar="RUN")
@options.api_client
def command(client: Client, run_id: str, output: str) -> None:
    run = client.cancel(run_id)
    if output == "text":
        printing.say(f"Run {run.id}: {run.status}")
    else:
        printing.data(run.as_json(), output)
