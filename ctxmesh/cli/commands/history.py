"""List the revisions of a resource, newest first, or show what one of them changed."""

from collections.abc import Iterator

import click

from ctxmesh import differences
from ctxmesh.cli.terminal import kinds, options, printing
from ctxmesh.client import Client
from ctxmesh.wire import Revision


@click.command(help=f"{__doc__}\n\nKIND/NAME works too.")
@click.argument("kind")
@click.argument("name", required=False)
@click.option("--revision", type=click.IntRange(1), help="Show this one as a diff, or with -o in full.")
@options.api_client
def command(client: Client, kind: str, name: str | None, revision: int | None, output: str) -> None:
    revisions = client.revisions(*kinds.resource(kind, name))
    if revision:
        _show(revisions, revision, output)
    elif output != "text":
        printing.data([each.as_json() for each in revisions], output)
    else:
        rows = [(str(each.revision), f"{each.at:%F %T}", _author(each), _summary(each)) for each in revisions]
        printing.table(("REVISION", "AT (UTC)", "USER", "CHANGE"), rows, "There are no revisions.")


def _show(revisions: Iterator[Revision], number: int, output: str) -> None:
    found = next((each for each in revisions if each.revision <= number), None)
    if found is None or found.revision != number:
        raise click.ClickException(
            f"There is no revision {number}. Without --revision, those that are kept are listed."
        )
    if output != "text":
        printing.data(found.as_json(), output)
        return
    before = next(revisions, None)
    old_name = f"revision {before.revision}" if before else "nothing"
    printing.diff(differences.unified(before and before.manifest, found.manifest, old_name, f"revision {number}"))


def _author(revision: Revision) -> str:
    return revision.user or ("(Kubernetes)" if revision.origin == "kubernetes" else "(the server)")


def _summary(revision: Revision) -> str:
    if revision.restores:
        return f"rolled back to {revision.restores}"
    return ", ".join(revision.changed_fields) or revision.change
