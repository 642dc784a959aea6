"""Run a workflow, an agent or a team, and print its output."""

import click

from ctxmesh.cli.terminal import kinds, options, runs
from ctxmesh.client import Client
from ctxmesh.jsontext import Json


@click.command(help=f"{__doc__}\n\nExits with 0 if it succeeds, 1 if not, and 3 if it pauses for a decision.")
@click.argument("target", metavar="workflow/NAME | agent/NAME | team/NAME")
@click.option("-i", "--input", type=options.JsonText(), default="{}", help="JSON, @FILE, or - for standard input.")
@click.option("--scope", "scopes", multiple=True, help="Give the run only these of your scopes. Can be repeated.")
@options.labels("A label to find the run by.")
@click.option("--require-approval", is_flag=True, help="For a workflow: start no step until it is approved.")
@click.option("--plan", is_flag=True, help="For an agent or a team: have it plan a workflow for you to approve.")
@options.wait
@options.idempotency_key
@options.api_client
def command(
    client: Client,
    target: str,
    input: Json,
    scopes: tuple[str, ...],
    labels: dict[str, str] | None,
    require_approval: bool,
    plan: bool,
    wait: bool,
    idempotency_key: str | None,
    output: str,
) -> None:
    plural, name = kinds.target(target, "workflows", "agentdeployments", "agentteams")
    if plan if plural == "workflows" else require_approval:
        raise click.UsageError("--require-approval is for a workflow, and --plan for an agent or a team.")
    if plural == "workflows":
        run = client.start_workflow(
            name,
            input,
            require_approval=require_approval,
            scopes=scopes or None,
            labels=labels,
            idempotency_key=idempotency_key,
        )
    else:
        start = client.start_team if plural == "agentteams" else client.start_agent
        run = start(name, input, plan=plan, scopes=scopes or None, labels=labels, idempotency_key=idempotency_key)
    runs.report(client, run, output, wait)
