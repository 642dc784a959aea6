"""Store manifests: all of them, or none."""

import re
from pathlib import Path

import click

from ctxmesh.client import Client
from ctxmesh.errors import Fault, Refusal
from ctxmesh.manifests import Document
from ctxmesh_project.terminal import files, kinds, options, printing


@click.command(help=f"{__doc__}\n\nExits with 1 if any is malformed, or is stored but cannot run.")
@options.files()
@click.option("--dry-run", is_flag=True, help="Check them against what is stored, and store nothing.")
@options.api_client
def command(client: Client, paths: tuple[Path, ...], dry_run: bool, output: str) -> None:
    documents = files.documents(paths)
    try:
        resources = client.apply([each.value for each in documents], dry_run=dry_run)
    except Refusal as refusal:
        if refusal.status != 422 or not refusal.faults:
            raise
        for fault in refusal.faults:
            printing.note(_located(documents, fault))
        raise click.ClickException("Nothing was stored.") from None

    if output != "text":
        printing.data({"items": resources}, output)
    done = "would be stored" if dry_run else "stored"
    for resource in resources:
        if reason := kinds.unsoundness(resource):
            printing.note(f"{kinds.title(resource)} {done}, but cannot run: {reason}", "red")
        elif output == "text":
            printing.say(f"{kinds.title(resource)} {done}")
        for warning in resource["status"].get("warnings", ()):
            printing.note(f"  warning {warning['code']}: {warning['message']}", "yellow")
    if any(map(kinds.unsoundness, resources)):
        raise click.exceptions.Exit(1)


def _located(documents: list[Document], fault: Fault) -> str:
    """The server's `items[2].spec.steps[0]` as a file and a line."""
    path = tuple(int(index) if index else key for index, key in re.findall(r"\[(\d+)\]|([^.\[]+)", fault.where))
    match path:
        case ("items", int(index), *within):
            return files.located(documents[index], Fault(tuple(within), fault.message))
    return files.located(documents[0], Fault(path, fault.message)) if len(documents) == 1 else str(fault)
