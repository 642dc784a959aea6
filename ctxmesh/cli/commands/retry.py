"""Run a workflow again from where it stopped, redoing only what did not succeed."""

from collections.abc import Iterator
from operator import attrgetter

import click

from ctxmesh.cli.terminal import options, runs, selection
from ctxmesh.client import Client
from ctxmesh.failures import Status
from ctxmesh.wire import Run

_WITH_FILTERS = "With filters, it retries each workflow that failed or expired and has no fork yet, and does not wait."


@click.command(help=f"{__doc__}\n\n{_WITH_FILTERS}")
@click.argument("run_id", metavar="[RUN]", required=False)
@selection.filters
@selection.yes
@options.wait
@options.idempotency_key
@options.api_client
def command(
    client: Client,
    run_id: str | None,
    filters: selection.Filters,
    yes: bool,
    wait: bool,
    idempotency_key: str | None,
    output: str,
) -> None:
    selection.require_one(run_id, filters)
    if run_id is not None:
        runs.report(client, client.retry(run_id, idempotency_key=idempotency_key), output, wait)
        return

    def retry(run: Run) -> Run:
        # The key holds if this command is given twice at once, when neither listing shows the other's forks.
        return client.retry(run.id, idempotency_key=f"{idempotency_key or 'retry'}:{run.id}")

    selection.act_on(sorted(_retryable(client, filters), key=attrgetter("created_at")), "retry", retry, yes, output)


def _retryable(client: Client, filters: selection.Filters) -> Iterator[Run]:
    """Yield the runs to retry. A cancelled one was stopped on purpose, so it must be asked for by its status."""
    for status in [filters["status"]] if "status" in filters else [Status.FAILED, Status.EXPIRED]:
        narrowed: selection.Filters = {**filters, "status": status}
        for run in client.runs(root=True, **narrowed):
            if run.kind == "workflow" and run.error and not run.fork_run_ids:
                yield run
