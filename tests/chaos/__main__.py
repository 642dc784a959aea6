"""Break a private platform under load, and check that every run still ends right."""

import secrets
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.chaos import campaign, faults


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--seed", type=int, default=lambda: secrets.randbelow(10**6), show_default="a new one")
@click.option("--runs", type=click.IntRange(1), default=10_000, help="Root runs to start.")
@click.option("--faults", "count", type=click.IntRange(0), default=210, help="Faults to set.")
@click.option("--workers", type=click.IntRange(2), default=3)
@click.option("--at-once", type=click.IntRange(1), default=100, help="Users at work at one time.")
@click.option("--break-fencing", is_flag=True, help="Freeze workers, and accept their stale answers. It should fail.")
def main(seed, runs, count, workers, at_once, break_fencing):
    directory, began = Path(tempfile.mkdtemp(prefix="ctxmesh-chaos-")), time.monotonic()
    click.echo(f"Seed {seed}. The logs are in {directory}.")
    report = campaign.run(
        directory,
        seed,
        runs,
        faults.freezes(count) if break_fencing else faults.schedule(seed, count),
        workers=workers,
        at_once=at_once,
        fenced=not break_fencing,
        say=lambda text: click.echo(f"{time.monotonic() - began:5.0f} s  {text}"),
    )
    _summarize(report)
    for promise, order, detail in report.violations[:50]:
        click.echo(f"{promise}, order {order}: {detail}")
    click.echo(f"{len(report.violations):,} violations with seed {seed}, in {report.seconds:,.0f} s.")
    if report.violations:
        raise click.ClickException(f"The logs and the database are kept in {directory}.")
    shutil.rmtree(directory)


def _summarize(report):
    evidence, orders = report.evidence, report.evidence.orders
    runs, events = evidence.runs.values(), [event for order in orders for event in order.events]
    calls = sum(len(deliveries) for run in runs for deliveries in evidence.calls(run).values())
    click.echo(f"Accepted {sum(len(order.accepted) for order in orders):,} runs; the agents got {calls:,} calls.")
    retries = sum("turns" in run for run in evidence.attempt_before.values())
    click.echo(
        f"MCP tools got {sum(map(len, evidence.filings.values())):,} calls; hosted agents had {retries:,} retries."
    )
    _tally("Runs, with sub-runs", Counter(run["status"] for run in runs))
    _tally("Errors", Counter(run["error"]["type"] for run in runs if run["error"]))
    _tally("Events", Counter(event["type"] for event in events))
    _tally("Faults that happened", report.faults)
    click.echo(f"Cancel requests: {sum(bool(order.cancelled) for order in orders):,}")


def _tally(title, counts):
    click.echo(f"{title}: {counts.total():,} ({', '.join(f'{name} {n:,}' for name, n in sorted(counts.items()))})")


main()
