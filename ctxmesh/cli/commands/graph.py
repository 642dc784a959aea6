"""Print the graph of a workflow or a team as Mermaid."""

from pathlib import Path

import click

from ctxmesh.cli.terminal import files, kinds, mermaid, options, printing
from ctxmesh.jsontext import Json
from ctxmesh.specs.team import TeamSpec
from ctxmesh.specs.workflow import WorkflowSpec

_KINDS = {"workflows": ("Workflow", "workflow"), "agentteams": ("AgentTeam", "team")}


@click.command(
    help=f"{__doc__}\n\nWith -f it needs no server, and no name if the files hold one workflow, or none and one team."
)
@click.argument("target", metavar="[workflow/NAME | team/NAME]", required=False)
@options.files(required=False)
@options.namespace
def command(target: str | None, paths: tuple[Path, ...], namespace: str) -> None:
    plural, name = kinds.target(target, *_KINDS) if target and "/" in target else ("workflows", target)
    if paths:
        stored = _specs_in(paths)
        if target is None and stored["agentteams"] and not stored["workflows"]:
            plural = "agentteams"
        spec = _pick(stored[plural], name, _KINDS[plural][1])
    elif name:
        with options.connect(namespace) as client:
            spec = client.resource(plural, name).spec
    else:
        raise click.UsageError("Name a workflow or a team, or pass -f.")
    if plural == "workflows":
        printing.say(mermaid.workflow(WorkflowSpec.parse(spec, "The workflow", ("spec",))).rstrip())
    else:
        printing.say(mermaid.team(TeamSpec.parse(spec, "The team", ("spec",))).rstrip())


def _specs_in(paths: tuple[Path, ...]) -> dict[str, dict[str, Json]]:
    """Return the specs of the workflows and teams in the files, by plural and then by name."""
    specs: dict[str, dict[str, Json]] = {kind: {} for kind, _ in _KINDS.values()}
    for document in files.documents(paths):
        match document.value:
            case {"kind": str(kind), "metadata": {"name": str(name)}, "spec": spec} if kind in specs:
                specs[kind][name] = spec
    return {plural: specs[kind] for plural, (kind, _) in _KINDS.items()}


def _pick(specs: dict[str, Json], name: str | None, noun: str) -> Json:
    if name is None and len(specs) == 1:
        (name,) = specs
    if name not in specs:
        choices = printing.as_text(list(specs))
        raise click.UsageError(f"Name one of the {noun}s {choices}." if specs else f"The files hold no {noun}.")
    return specs[name]
