"""Run a workflow again from where it stopped, redoing only what did not succeed."""

import click

from ctxmesh.cli.terminal import options, runs
from ctxmesh.client import Client


@click.command(help=__doc__)
@click.argument("run_id", metavar="RUN")
@options.wait
@options.idempotency_key
@options.api_client
def command(client: Client, run_id: str, wait: bool, idempotency_key: str | None, output: str) -> None:
    runs.report(client, client.retry(run_id, idempotency_key=idempotency_key), output, wait)
