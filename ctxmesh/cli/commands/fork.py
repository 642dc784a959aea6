"""Run a workflow again from one of its steps, reusing the outputs before it."""

import click

from ctxmesh.cli.terminal import options, runs
from ctxmesh.client import Client


@click.command(help=__doc__)
@click.argument("run_id", metavar="RUN")
@click.option("--from-step", required=True, metavar="STEP", help="The first step to run again.")
@click.option("--latest", is_flag=True, help="Use the workflow as it is today, not as the run had it.")
@options.wait
@options.idempotency_key
@options.api_client
def command(
    client: Client, run_id: str, from_step: str, latest: bool, wait: bool, idempotency_key: str | None, output: str
) -> None:
    runs.report(client, client.fork(run_id, from_step, latest=latest, idempotency_key=idempotency_key), output, wait)
