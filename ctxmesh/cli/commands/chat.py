"""Talk to a team or an agent, one message a line."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import click

from ctxmesh import jsontext
from ctxmesh.cli.terminal import kinds, options, printing, runs, turns
from ctxmesh.cli.terminal.text import printable
from ctxmesh.client import Client
from ctxmesh.errors import Refusal
from ctxmesh.failures import Status
from ctxmesh.wire import Event, Run


@click.command(help=f"{__doc__}\n\nCtrl-C cancels the turn in progress, and Ctrl-D leaves.")
@click.argument("target", metavar="[team/NAME | agent/NAME]", required=False)
@click.option("--conversation", "conversation_id", metavar="ID", help="Carry on an earlier conversation.")
@options.labels("A label for each run of a new conversation.")
@options.api_client
def command(
    client: Client, target: str | None, conversation_id: str | None, labels: dict[str, str] | None, output: str
) -> None:
    if target and not conversation_id:
        plural, name = kinds.target(target, "agentteams", "agentdeployments")
        team, agent = (name, None) if plural == "agentteams" else (None, name)
        conversation = client.start_conversation(team=team, agent=agent, labels=labels)
    elif conversation_id and not (target or labels):
        conversation = client.conversation(conversation_id)
    else:
        raise click.UsageError("Give either a team or an agent, with any labels, or --conversation.")
    printing.note(f"Conversation {conversation.id} with {conversation.active_agent}")

    all_answered = True
    for message in _messages():
        line = Line(live=sys.stdout.isatty() and output not in ("json", "yaml"))
        run = _turn(client, conversation.id, message, line)
        if output == "json":
            printing.say(jsontext.dumps(run.as_json()).decode())
        elif output == "yaml":
            printing.data([run.as_json()], output)
        elif run.status == Status.SUCCEEDED:
            line.finish(f"{run.agent}> {printing.as_text(run.output)}")
        if run.status != Status.SUCCEEDED:
            line.abandon()
            printing.note(f"No answer: {runs.ending(run)}", "red")
            all_answered = False
    if not all_answered:
        raise click.exceptions.Exit(1)


def _messages() -> Iterator[str]:
    while True:
        try:
            line = input("you> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line.strip()


class Line:
    """The line that shows an agent's answer. On a terminal, live text is typed as it is written."""

    def __init__(self, live: bool) -> None:
        self._live, self._typed, self._reached = live, "", 0

    def type_out(self, delta: Event) -> None:
        text, offset = delta.data["text"], delta.data["offset"]
        if offset == 0:
            self.abandon()
        if self._live and offset == self._reached:  # after a gap, the rest waits for the whole answer
            self._reached += len(text)
            text = text if offset else f"{delta.data['agent']}> {text}"
            self._typed += text
            click.echo(printable(text), nl=False)

    def interject(self, remark: str) -> None:
        self.abandon()
        printing.note(f"  {remark}", "bright_black")

    def finish(self, whole: str) -> None:
        if not whole.startswith(self._typed):
            self.abandon()
        printing.say(whole.removeprefix(self._typed))

    def abandon(self) -> None:
        if self._typed:
            click.echo()
        self._typed, self._reached = "", 0


def _answer(client: Client, line: Line, run: Run) -> None:
    """Put a run's question to the user, until they give an answer that fits or someone else has decided."""
    question = run.requires_action
    assert question
    line.abandon()
    printing.note(f"{run.agent or run.workflow}> {question.prompt}")
    for text in _messages():
        answer = text
        if (question.answer_schema or {}).get("type") != "string":
            with suppress(jsontext.JsonError):
                answer = jsontext.loads(text)
        try:
            client.resume(run.id, "approve", action_id=question.id, output=answer)
            return
        except Refusal as refusal:
            printing.note(refusal.message, "red")
            if refusal.status != 422:
                return
    printing.note(f"The question stays open: ctxmesh approve {run.id} --answer JSON", "yellow")
    raise click.exceptions.Exit(runs.NEEDS_A_PERSON)


def _turn(client: Client, conversation_id: str, message: str, line: Line) -> Run:
    run = client.send(conversation_id, message)
    try:
        return turns.narrate(client, run.id, line.interject, line.type_out, partial(_answer, client, line))
    except KeyboardInterrupt:
        return runs.stop(client, run.id)
