"""Walk the latest finished runs of each workflow through its changed spec, on their recorded answers."""

import gc
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ctxmesh.cli.terminal import files, options, printing, runs
from ctxmesh.cli.terminal.text import one_line
from ctxmesh.client import Client
from ctxmesh.errors import Refusal
from ctxmesh.replay.report import Replayer, Report
from ctxmesh.resources import kinds, manifests
from ctxmesh.resources.manifests import Manifest
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.wire import Recording

HELP = f"""{__doc__} It calls nobody and stores nothing.

\b
same     The path, every step's input and the output are as they were.
changed  One of them differs.
broken   The run succeeded, and would now fail.
unknown  It needs an answer that was never recorded.

Exits with 1 if any run is broken, or a workflow could not run at all.
"""
PROGRESS_EVERY = 500
"""How many runs go by between two lines of progress, where there is no terminal to draw a bar in."""


@click.command(help=HELP)
@options.files()
@click.option("--last", type=click.IntRange(1), default=500, show_default=True, help="How many runs of each workflow.")
@options.api_client
def command(client: Client, paths: tuple[Path, ...], last: int, output: str) -> None:
    given = [manifest for manifest, _ in manifests.parse_all(files.documents(paths), client.namespace)]
    workflows = sorted((each.namespace, each.name) for each in given if each.kind is kinds.WORKFLOW)
    if not workflows:
        raise click.ClickException(f"There is no Workflow in {', '.join(map(str, paths))}.")

    gc.set_threshold(20_000)  # the default spends a twentieth of the time looking for cycles
    whole, faults = Report(), []
    for namespace, pairs in groupby(workflows, key=lambda pair: pair[0]):
        within = client.within(namespace)
        replayer = Replayer(namespace, _stored(within), (each for each in given if each.namespace == namespace))
        for _, name in pairs:
            report = Report([replayer.replay(each) for each in _tracked(within, name, last)])
            whole.results += report.results
            if fault := replayer.catalog.fault(WorkflowSpec, name):
                faults.append(f"workflow/{name} cannot run: {fault}")
            if output == "text":
                _print(name if namespace == client.namespace else f"{namespace}/{name}", report)
    if output != "text":
        printing.data(whole.as_json(), output)
    for fault in faults:
        printing.note(fault, "red")
    if faults or whole.counts["broken"]:
        raise click.exceptions.Exit(1)


def _stored(client: Client) -> Sequence[Manifest]:
    """Return the namespace's resources, oldest first, without any that only a newer version can read."""
    resources = [each for kind in kinds.within(client.namespace) for each in client.resources(kind.plural)]
    parsed = []
    for resource in sorted(resources, key=lambda each: each.metadata["creationTimestamp"]):
        with suppress(Refusal):
            parsed.append(manifests.parse(manifests.authored(resource.kind, resource.metadata, resource.spec)))
    return parsed


def _tracked(client: Client, workflow: str, last: int) -> Iterator[Recording]:
    screen, columns = runs.console(stderr=True), (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn())
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as progress:
        recordings = _read_ahead(client.recording_pages(workflow, last))
        for count, recording in enumerate(progress.track(recordings, last, description=f"Replaying {workflow}"), 1):
            yield recording
            if count % PROGRESS_EVERY == 0 and count < last and not screen.is_terminal:
                printing.note(f"Replayed {count:,} runs of {workflow}…")


def _read_ahead(pages: Iterator[list[Recording]]) -> Iterator[Recording]:
    """Yield the recordings of each page, while the server is making the next."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, pages, None)
        while (page := coming.result()) is not None:
            coming = reader.submit(next, pages, None)
            yield from page


def _print(workflow: str, report: Report) -> None:
    printing.say(f"workflow/{workflow}: {report.summary}")
    for group in report.groups:
        example = group.example
        assert example.finding
        printing.say(f"  {example.verdict:<8} {one_line(group.heading, 300)}")
        for line in filter(None, (f"For example, run {example.id}", example.finding.detail, group.assumption)):
            printing.say(f"  {'':<8} {one_line(line, 300)}")
