"""Show what an agent's model said, and which tools it called.

For a workflow, it shows that of each agent below it.
"""

import click

from ctxmesh.cli.terminal import options, printing
from ctxmesh.cli.terminal.text import dollars, one_line
from ctxmesh.client import Client
from ctxmesh.jsontext import Json
from ctxmesh.wire import ModelTurn, ToolTurn

MAX_SHOWN_CHARACTERS = 300


@click.command(help=__doc__)
@click.argument("run_id", metavar="RUN")
@click.option("--tree", is_flag=True, help="Also show the turns of every agent below an agent's run.")
@click.option("--full", is_flag=True, help="Shorten no text, arguments or result.")
@options.api_client
def command(client: Client, run_id: str, tree: bool, full: bool, output: str) -> None:
    top = client.run(run_id)
    runs = [run for run in (client.tree(run_id) if tree or top.kind == "workflow" else [top]) if run.kind == "agent"]
    if output != "text":
        printing.data([turn.as_json() for run in runs for turn in client.turns(run.id)], output)
        return
    shown = 0
    for run in runs:
        for number, turn in enumerate(client.turns(run.id)):
            if number == 0:
                step = f" at step {run.step}" if run.step else ""
                printing.say("\n" * bool(shown) + f"{run.agent}{step}: {run.status}, run {run.id}")
            printing.say(_model(turn, full) if isinstance(turn, ModelTurn) else _tool(turn, full))
            shown += 1
    if not shown:
        printing.note("No model has answered in this run, and no tool has been called.")


def _model(turn: ModelTurn, full: bool) -> str:
    usage = turn.usage
    facts = [*_took(turn), f"{usage.input_tokens:,} tokens in", f"{usage.output_tokens:,} out"]
    facts += [] if usage.cost_usd is None else [dollars(usage.cost_usd)]
    facts += [] if turn.finish_reason in ("stop", "tool_calls") else [f"ended by {turn.finish_reason}"]
    heading = f"  model {one_line(f'{turn.provider}/{turn.model}')} ({', '.join(facts)})"
    return f"{heading}\n{_indented('', turn.text, full)}" if turn.text else heading


def _tool(turn: ToolTurn, full: bool) -> str:
    facts = _took(turn) or ["unfinished" if turn.started_at else "not started"]
    facts += ["approved"] if turn.approved else []
    facts += [f"run {turn.child_run_id}"] if turn.child_run_id else []
    name = f"{turn.server}/{turn.name}" if turn.server else turn.name
    lines = [f"  tool {one_line(name)} ({', '.join(facts)})", _indented("arguments: ", turn.arguments, full)]
    if turn.finished_at:
        lines.append(_indented(f"error ({turn.code}): " if turn.is_error else "result: ", turn.result, full))
    return "\n".join(lines)


def _took(turn: ModelTurn | ToolTurn) -> list[str]:
    if not (turn.started_at and turn.finished_at):
        return []
    return [f"{(turn.finished_at - turn.started_at).total_seconds():.2f} s"]


def _indented(label: str, value: Json, full: bool) -> str:
    """Indent every line, so that no text of a model or a tool can pass for a turn of its own."""
    text = printing.as_text(value)
    return f"    {label}" + (text.replace("\n", "\n      ") if full else one_line(text, MAX_SHOWN_CHARACTERS))
