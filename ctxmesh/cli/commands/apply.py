"""Store manifests: all of them, or none."""

import re
from pathlib import Path

import click

from ctxmesh.cli.terminal import files, options, printing
from ctxmesh.client import Client
from ctxmesh.errors import Fault, Refusal
from ctxmesh.manifests import Document
from ctxmesh.wire import Applied, Resource


@click.command(help=f"{__doc__}\n\nExits with 1 if any is malformed, or is stored but cannot run.")
@options.files()
@click.option("--dry-run", is_flag=True, help="Check them against what is stored, and store nothing.")
@options.api_client
def command(client: Client, paths: tuple[Path, ...], dry_run: bool, output: str) -> None:
    documents = files.documents(paths)
    try:
        applied = client.apply([each.value for each in documents], dry_run=dry_run)
    except Refusal as refusal:
        if refusal.status != 422 or not refusal.faults:
            raise
        for fault in refusal.faults:
            printing.note(_located(documents, fault))
        raise click.ClickException("Nothing was stored.") from None
    report(applied, dry_run, output)


def report(applied: Applied, dry_run: bool, output: str) -> None:
    """Say what became of each resource, and exit with 1 if any cannot run."""
    if output != "text":
        printing.data(applied.as_json(), output)
    for resource, change in zip(applied.items, applied.changes, strict=True):
        if output == "text":
            printing.say(f"{resource} {change}{' (dry run)' * dry_run}")
        remark_on(resource)
    if any(resource.fault for resource in applied.items):
        raise click.exceptions.Exit(1)


def remark_on(resource: Resource) -> None:
    if resource.fault:
        printing.note(f"  {resource} cannot run: {resource.fault}", "red")
    for warning in resource.warnings:
        printing.note(f"  warning {warning['code']}: {warning['message']}", "yellow")


def _located(documents: list[Document], fault: Fault) -> str:
    """Return the fault with its file and line. The server knows only its path and its manifest's number."""
    path = tuple(int(index) if index else key for index, key in re.findall(r"\[(\d+)\]|([^.\[]+)", fault.where))
    if among := re.fullmatch(r"(.*) \(in manifest (\d+).*\)", fault.message, re.DOTALL):
        return documents[int(among[2]) - 1].locate(Fault(path, among[1]))
    return documents[0].locate(Fault(path, fault.message)) if len(documents) == 1 else str(fault)
