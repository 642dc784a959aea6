"""Simulate one seed after another, and stop at the first whose runs break a promise."""

import gc
import multiprocessing
import time
from collections import Counter
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial

import click

from tests.simulation import planted, simulation
from tests.simulation.simulation import SEEDS_PER_WORLD


@dataclass
class Tally:
    """What a range of seeds came to."""

    totals: Counter = field(default_factory=Counter)
    statuses: Counter = field(default_factory=Counter)
    events: Counter = field(default_factory=Counter)
    happened: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)
    """Each is a seed, its digest and its violations."""

    def count(self, seed, report):
        evidence, orders = report.evidence, report.evidence.orders
        self.totals.update(
            seeds=1,
            accepted=sum(len(order.accepted) for order in orders),
            forks=sum(bool(order.from_step) for order in orders),
            retries=sum(bool(order.earlier and not order.from_step) for order in orders),
            calls=sum(len(deliveries) for turns in evidence.ledger.values() for deliveries in turns.values()),
        )
        self.statuses.update(run["status"] for run in evidence.runs.values())
        self.events.update(event["type"] for order in orders for event in order.events)
        self.happened += report.happened
        if report.violations:
            self.failures.append((seed, report.digest, report.violations))

    def add(self, other):
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


def simulate(seeds, plant=None, keep_going=False):
    tally, began = Tally(), time.process_time()
    with planted.FAULTS[plant]() if plant else nullcontext():
        for seed in seeds:
            tally.count(seed, simulation.run(seed))
            if tally.failures and not keep_going:
                break
    tally.totals["cpu"] = time.process_time() - began
    return tally


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--seed", "first", type=click.IntRange(0), default=0, help="The first seed.")
@click.option("--seeds", type=click.IntRange(1), help="How many seeds to run, in place of --runs.")
@click.option("--runs", type=click.IntRange(1), default=10_000, help="Go on until so many root runs were accepted.")
@click.option("--processes", type=click.IntRange(1), default=1)
@click.option("--keep-going", is_flag=True, help="Go on after a violation.")
@click.option("--plant", type=click.Choice(list(planted.FAULTS)), help="Put this fault in the engine. It should fail.")
def main(first, seeds, runs, processes, keep_going, plant):
    tally, began = Tally(), time.monotonic()
    with ExitStack() as stack:
        _spare_the_collector(stack)
        # Every seed has at least one run. A process gets a world's seeds together, and their results come in order.
        ranges, work = _by_world(first, first + (seeds or runs)), partial(simulate, plant=plant, keep_going=keep_going)
        each = stack.enter_context(multiprocessing.get_context("fork").Pool(processes)).imap if processes > 1 else map
        for part in each(work, ranges):
            tally.add(part)
            for seed, digest, violations in part.failures:
                _show_failure(seed, digest, violations, plant)
            if (tally.failures and not keep_going) or (not seeds and tally.totals["accepted"] >= runs):
                break
            click.echo(f"{time.monotonic() - began:6,.0f} s  {tally.totals['accepted']:,} runs accepted", err=True)
    _summarize(first, tally)
    if tally.failures:
        raise SystemExit(1)


def _spare_the_collector(stack):
    """By default it takes a large share of the time, mostly to look through Django and the compiled workflows."""
    stack.callback(gc.set_threshold, *gc.get_threshold())
    stack.callback(gc.unfreeze)
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)


def _by_world(first, end):
    starts = range(first - first % SEEDS_PER_WORLD, end, SEEDS_PER_WORLD)
    return (range(max(first, start), min(end, start + SEEDS_PER_WORLD)) for start in starts)


def _show_failure(seed, digest, violations, plant):
    click.echo(f"Seed {seed} fails, with the digest {digest}:")
    for promise, order, detail in violations[:10]:
        click.echo(f"  {promise}{'' if order is None else f', order {order}'}: {detail}")
    click.echo(
        f"To repeat it: python -m tests.simulation --seed {seed} --seeds 1{f' --plant {plant}' if plant else ''}"
    )


def _summarize(first, tally):
    totals, all_runs = tally.totals, tally.statuses.total()
    click.echo(f"Seeds {first} to {first + totals['seeds'] - 1}")
    click.echo(f"Root runs accepted: {totals['accepted']:,} ({totals['forks']:,} forks, {totals['retries']:,} retries)")
    click.echo(f"All runs, with sub-runs and handoffs: {_itemized(tally.statuses)}")
    click.echo(f"Calls that reached an agent: {totals['calls']:,}")
    click.echo(f"Events: {_itemized(tally.events)}")
    click.echo(f"Faults and contention: {_itemized(tally.happened)}")
    cpu, accepted = totals["cpu"], max(1, totals["accepted"])
    click.echo(
        f"CPU: {cpu:,.1f} s, which is {1000 * cpu / accepted:.2f} s for 1,000 root runs "
        f"and {1000 * cpu / max(1, all_runs):.2f} s for 1,000 of all runs"
    )
    click.echo(f"Seeds with a violation: {len(tally.failures):,}")


def _itemized(counts):
    return f"{counts.total():,} ({', '.join(f'{name} {n:,}' for name, n in sorted(counts.items()))})"
