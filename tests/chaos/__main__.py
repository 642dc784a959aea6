"""Break a private platform under load, and check that every run still ends right."""

import secrets
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.chaos import faults
from tests.chaos.campaign import Campaign


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--seed", type=int, default=lambda: secrets.randbelow(10**6), show_default="a new one")
@click.option("--runs", type=click.IntRange(1), default=10_000, help="Root runs to start.")
@click.option("--faults", "count", type=click.IntRange(0), default=210, help="Faults to set.")
@click.option(
    "--only",
    type=click.Choice(faults.NAMES),
    multiple=True,
    metavar="FAULT",
    help=f"Set only these, in turn: {', '.join(faults.OUTAGES + faults.MISHAPS)}, or a trap like record.after.kill.",
)
@click.option("--workers", type=click.IntRange(2), default=3)
@click.option("--at-once", type=click.IntRange(1), default=100, help="Users at work at one time.")
@click.option("--break-fencing", is_flag=True, help="Freeze workers, and accept their stale answers. It should fail.")
def main(seed, runs, count, only, workers, at_once, break_fencing):
    directory, began = Path(tempfile.mkdtemp(prefix="ctxmesh-chaos-")), time.monotonic()
    click.echo(f"Seed {seed}. The logs are in {directory}.")

    def say(text):
        click.echo(f"{time.monotonic() - began:5.0f} s  {text}")

    only = only or ["freeze_worker"] * break_fencing
    with Campaign(directory, seed, workers, at_once, say) as campaign:
        if break_fencing:
            campaign.cluster.break_fencing()
        report = campaign.wage(runs, faults.chosen(only, count) if only else faults.schedule(seed, count))
    _summarize(report)
    for promise, order, detail in report.violations[:50]:
        click.echo(f"{promise}: {detail}" if order is None else f"{promise}, order {order}: {detail}")
    click.echo(f"{len(report.violations):,} violations with seed {seed}, in {time.monotonic() - began:,.0f} s.")
    if report.violations:
        raise click.ClickException(f"The logs and the database are kept in {directory}.")
    shutil.rmtree(directory)


def _summarize(report):
    evidence, orders = report.evidence, report.evidence.orders
    edges = report.edges
    runs, events = edges.runs.values(), [event for events in edges.events.values() for event in events]
    calls = sum(len(deliveries) for run in runs for deliveries in evidence.calls(run).values())
    accepted = sum(len(order.accepted) for order in orders) + len(edges.errands)
    click.echo(f"Accepted {accepted:,} runs; the agents got {calls:,} calls.")
    retries = sum("turns" in run for run in evidence.attempt_before.values())
    click.echo(
        f"MCP tools got {sum(map(len, evidence.filings.values())):,} calls; hosted agents had {retries:,} retries."
    )
    forks = sum(bool(order.from_step) for order in orders)
    click.echo(f"Forks: {forks:,}. A2A tasks: {len(edges.served_tasks):,} served, {len(edges.remote_tasks):,} remote.")
    _tally("Hops", Counter(hop["mode"] for run in edges.senders() for hop in edges.hops(run["id"])))
    _tally("Webhook requests", Counter(each.body["type"] for group in edges.webhooks.values() for each in group))
    click.echo(f"Dead letters: {len(edges.dead_letters):,}")
    _tally("Runs, with sub-runs", Counter(run["status"] for run in runs))
    _tally("Errors", Counter(run["error"]["type"] for run in runs if run["error"]))
    _tally("Events", Counter(event["type"] for event in events))
    _tally("Faults that happened", report.faults)
    click.echo(f"Cancel requests: {sum(bool(order.cancelled) for order in orders):,}")


def _tally(title, counts):
    click.echo(f"{title}: {counts.total():,} ({', '.join(f'{name} {n:,}' for name, n in sorted(counts.items()))})")


main()
