"""Delete resources, by name or by the files that hold them. Or erase, for good, a finished run or a conversation."""

from pathlib import Path

import click

from ctxmesh.cli.terminal import files, kinds, options, printing
from ctxmesh.client import Client
from ctxmesh.errors import Fault
from ctxmesh.manifests import Document


@click.command(help=__doc__)
@click.argument("arguments", nargs=-1, metavar="[KIND NAME... | KIND/NAME...]")
@options.files(required=False)
@options.api_client
def command(client: Client, arguments: tuple[str, ...], paths: tuple[Path, ...], output: str) -> None:
    if len(arguments) > 1 and "/" not in arguments[0]:
        arguments = tuple(f"{arguments[0]}/{name}" for name in arguments[1:])
    targets = [(*kinds.target(each, *kinds.RESOURCES, "runs", "conversations"), client.namespace) for each in arguments]
    if paths:
        targets += [_target(document, client.namespace) for document in files.documents(paths)]
    if not targets:
        raise click.UsageError("Name what to delete, or pass -f.")
    for plural, name, namespace in targets:
        if plural == "runs":
            client.erase(name)
        elif plural == "conversations":
            client.erase_conversation(name)
        else:
            client.within(namespace).delete(plural, name)
        if output == "text":
            printing.say(f"{plural}/{name} deleted")
    if output != "text":
        printing.data({"deleted": [f"{plural}/{name}" for plural, name, _ in targets]}, output)


def _target(document: Document, namespace: str) -> tuple[str, str, str]:
    match document.value:
        case {"kind": str(kind), "metadata": {"name": str(name)} as metadata}:
            return *kinds.resource(kind, name), metadata.get("namespace") or namespace
    raise click.ClickException(document.locate(Fault((), "a manifest needs a kind and a metadata.name")))
