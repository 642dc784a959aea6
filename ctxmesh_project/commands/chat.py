"""Talk to a team or an agent, one message a line."""

import sys
from collections.abc import Iterator

import click

from ctxmesh import jsontext
from ctxmesh.client import Client
from ctxmesh.failures import Status
from ctxmesh.wire import Run
from ctxmesh_project.terminal import kinds, options, printing, runs, turns


@click.command(help=f"{__doc__}\n\nCtrl-C cancels the turn in progress, and Ctrl-D leaves.")
@click.argument("target", metavar="[team/NAME | agent/NAME]", required=False)
@click.option("--conversation", "conversation_id", metavar="ID", help="Carry on an earlier conversation.")
@options.api_client
def command(client: Client, target: str | None, conversation_id: str | None, output: str) -> None:
    if target and not conversation_id:
        plural, name = kinds.target(target, "agentteams", "agentdeployments")
        conversation = client.start_conversation(**{"team" if plural == "agentteams" else "agent": name})
    elif conversation_id and not target:
        conversation = client.conversation(conversation_id)
    else:
        raise click.UsageError("Give either a team or an agent, or --conversation.")
    printing.note(f"Conversation {conversation.id} with {conversation.active_agent}")

    all_answered = True
    for message in _messages():
        run = _turn(client, conversation.id, message)
        if output == "json":
            printing.say(jsontext.dumps(run.as_json()).decode())
        elif output == "yaml":
            printing.data([run.as_json()], output)
        elif run.status == Status.SUCCEEDED:
            printing.say(f"{run.agent}> {printing.as_text(run.output)}")
        if run.status != Status.SUCCEEDED:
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


def _turn(client: Client, conversation_id: str, message: str) -> Run:
    run = client.send(conversation_id, message)
    try:
        return turns.narrate(client, run.id, lambda remark: printing.note(f"  {remark}", "bright_black"))
    except KeyboardInterrupt:
        while (run := client.cancel(run.id)).handoff_to_run_id:
            run = client.run(run.handoff_to_run_id)
        return run
