"""Approve, answer or deny a paused run, or list those that wait for you."""

import click

from ctxmesh.cli.terminal import options, printing, runs
from ctxmesh.client import Client
from ctxmesh.jsontext import Json
from ctxmesh.wire import Run


@click.command(help=__doc__)
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--answer", type=options.JsonText(), help="For a question: JSON, @FILE, or - for standard input.")
@click.option("--deny", is_flag=True, help="Deny it.")
@click.option("--reason", metavar="TEXT", help="Why. It is recorded, and a denial passes it on.")
@options.api_client
def command(client: Client, run_id: str | None, answer: Json, deny: bool, reason: str | None, output: str) -> None:
    if run_id is None:
        if deny or reason or answer is not None:
            raise click.UsageError(f"Name the run to {'deny' if deny else 'approve'}.")
        _inbox(list(client.approvals()), output)
        return
    run = client.resume(run_id, "deny" if deny else "approve", reason=reason, output=answer)
    if output == "text":
        printing.say(f"Run {run.id}: {'denied' if deny else 'approved' if answer is None else 'answered'}")
    else:
        printing.data(run.as_json(), output)


def _inbox(waiting: list[Run], output: str) -> None:
    if output != "text":
        printing.data([each.as_json() for each in waiting], output)
        return
    rows = [(each.id, each.namespace, runs.subject(each), each.user or "", *_question(each)) for each in waiting]
    printing.table(("RUN", "NAMESPACE", "OF", "USER", "KIND", "ABOUT"), rows, "Nothing waits for your decision.")
    if waiting:
        printing.note("`ctxmesh get run RUN -o yaml` shows a request in full.")


def _question(run: Run) -> tuple[str, str]:
    details = run.requires_action.as_json() if run.requires_action else {}
    return details.pop("kind", ""), details.get("prompt") or printing.as_text(details)
