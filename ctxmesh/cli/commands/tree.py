"""Show a run and all that it started."""

import click

from ctxmesh.cli.terminal import options, printing, runs
from ctxmesh.client import Client


@click.command(help=__doc__)
@click.argument("run_id", metavar="RUN")
@click.option("-w", "--watch", is_flag=True, help="Follow the run to its end, as `run` does.")
@options.api_client
def command(client: Client, run_id: str, watch: bool, output: str) -> None:
    if watch:
        runs.report(client, client.run(run_id), output, wait=True)
    elif output == "text":
        runs.console().print(runs.tree(client.tree(run_id), ids=True))
    else:
        printing.data([each.as_json() for each in client.tree(run_id)], output)
