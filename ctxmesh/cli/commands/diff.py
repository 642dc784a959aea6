"""Show what an apply would change, as a unified diff."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from ctxmesh import differences
from ctxmesh.cli.commands import apply
from ctxmesh.cli.terminal import files, options, printing
from ctxmesh.client import Client
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json
from ctxmesh.resources import manifests
from ctxmesh.resources.manifests import Manifest

HELP = f"""{__doc__} It needs only the right to read. An editor is also told what would be refused, or could not run.

Exits with 0 if nothing would change, 1 if anything would, and 2 if that could not be found out.
"""
TROUBLE = 2


@click.command(help=HELP)
@options.files()
@options.api_client
def command(client: Client, paths: tuple[Path, ...], output: str) -> None:
    try:
        submitted = [manifest for manifest, _ in manifests.parse_all(files.documents(paths), client.namespace)]
        changes = list(_changes(client, submitted))
        if changes:
            _rehearse(client, submitted)
    except (Refusal, click.ClickException) as error:
        printing.note(f"Error: {error.message}")
        raise click.exceptions.Exit(TROUBLE) from None

    if output != "text":
        printing.data({"changes": changes}, output)
    elif not changes:
        printing.note("Nothing would change.")
    else:
        printing.diff(line for change in changes for line in change["diff"].split("\n"))
    if changes:
        raise click.exceptions.Exit(1)


def _changes(client: Client, submitted: Sequence[Manifest]) -> Iterator[Json]:
    stored = {
        (namespace, kind.name, each.name): manifests.authored(kind.name, each.metadata, each.spec)
        for namespace, kind in {(manifest.namespace, manifest.kind) for manifest in submitted}
        for each in client.within(namespace).resources(kind.plural)
    }
    for manifest in submitted:
        before, place = stored.get(manifest.key), "/".join(filter(None, manifest.key))
        if lines := differences.unified(before, manifest.as_json(), f"stored/{place}", f"given/{place}"):
            about = {"kind": manifest.kind.name, "namespace": manifest.namespace or None, "name": manifest.name}
            yield {**about, "change": "configured" if before else "created", "diff": "\n".join(lines)}


def _rehearse(client: Client, submitted: Sequence[Manifest]) -> None:
    try:
        applied = client.apply([each.as_json() for each in submitted], dry_run=True)
    except Refusal as refusal:
        if refusal.status != 403:
            raise
    else:
        for resource in applied.items:
            apply.remark_on(resource)
