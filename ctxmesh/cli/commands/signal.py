"""Send a signal to a run, for a step that waits for it now or later."""

import click

from ctxmesh.cli.terminal import options, printing
from ctxmesh.client import Client
from ctxmesh.jsontext import Json


@click.command(help=__doc__)
@click.argument("run_id", metavar="RUN")
@click.argument("name")
@click.option("--payload", type=options.JsonText(), help="The step's output: JSON, @FILE, or - for standard input.")
@click.option("--idempotency-key", help="Repeating the command with this key sends nothing more.")
@options.api_client
def command(client: Client, run_id: str, name: str, payload: Json, idempotency_key: str | None, output: str) -> None:
    run = client.signal(run_id, name, payload, idempotency_key=idempotency_key)
    if output == "text":
        printing.say(f"Run {run.id}: sent {name}")
    else:
        printing.data(run.as_json(), output)
