"""List, redrive or discard a registry's dead letters."""

import click

from ctxmesh.cli.terminal import options, printing
from ctxmesh.client import Client
from ctxmesh.errors import Refusal

registry = click.argument("registry")
letter_ids = click.argument("ids", metavar="[ID]...", nargs=-1)
everything = click.option("--all", "every", is_flag=True, help="All of the registry's dead letters.")


@click.group(help=__doc__)
def command() -> None:
    pass


@command.command("list")
@registry
@options.api_client
def list_letters(client: Client, registry: str, output: str) -> None:
    """List them, oldest first. With -o yaml, each has its envelope and payload."""
    letters = list(client.dead_letters(registry))
    if output != "text":
        printing.data([each.as_json() for each in letters], output)
        return
    rows = [
        (each.id, each.sender, each.receiver, str(each.deliveries), f"{each.error.type}: {each.error.message}")
        for each in letters
    ]
    printing.table(("ID", "FROM", "TO", "DELIVERIES", "LAST ERROR"), rows, f"No dead letters in {registry}.")


@command.command()
@registry
@letter_ids
@everything
@options.api_client
def redrive(client: Client, registry: str, ids: tuple[str, ...], every: bool, output: str) -> None:
    """Deliver them again. One that today's rules refuse stays, and the rest still go."""
    chosen, runs = _chosen(client, registry, ids, every), []
    for letter_id in chosen:
        try:
            runs.append(client.redrive(registry, letter_id))
        except Refusal as refusal:
            printing.note(f"{letter_id}: {refusal.code}: {refusal.message}", "red")
            continue
        if output == "text":
            printing.say(f"{letter_id}: redriven as run {runs[-1].id}")
    if output != "text":
        printing.data([each.as_json() for each in runs], output)
    if len(runs) < len(chosen):
        raise SystemExit(1)


@command.command()
@registry
@letter_ids
@everything
@options.api_client
def discard(client: Client, registry: str, ids: tuple[str, ...], every: bool, output: str) -> None:
    """Give up on them."""
    chosen = _chosen(client, registry, ids, every)
    for letter_id in chosen:
        client.discard(registry, letter_id)
        if output == "text":
            printing.say(f"{letter_id}: discarded")
    if output != "text":
        printing.data(chosen, output)


def _chosen(client: Client, registry: str, ids: tuple[str, ...], every: bool) -> list[str]:
    if bool(ids) == every:
        raise click.UsageError("Give the ids of dead letters, or --all.")
    return list(ids) or [each.id for each in client.dead_letters(registry)]
