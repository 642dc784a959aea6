"""Print a workflow's graph as Mermaid."""

from pathlib import Path

import click

from apps.workflows.graph import mermaid
from apps.workflows.spec import WorkflowSpec
from ctxmesh.jsontext import Json
from ctxmesh_project.terminal import files, kinds, options, printing


@click.command(help=f"{__doc__}\n\nWith -f it needs no server, and a name only if the files hold several workflows.")
@click.argument("target", metavar="[workflow/NAME]", required=False)
@options.files(required=False)
@options.namespace
def command(target: str | None, paths: tuple[Path, ...], namespace: str) -> None:
    name = kinds.target(target, "workflows")[1] if target and "/" in target else target
    if paths:
        spec = _from_files(paths, name)
    elif name:
        with options.connect(namespace) as client:
            spec = client.resource("workflows", name).spec
    else:
        raise click.UsageError("Name a workflow, or pass -f.")
    printing.say(mermaid(WorkflowSpec.parse(spec, "The workflow", ("spec",))).rstrip())


def _from_files(paths: tuple[Path, ...], name: str | None) -> Json:
    specs = {}
    for document in files.documents(paths):
        match document.value:
            case {"kind": "Workflow", "metadata": {"name": str(found)}, "spec": spec}:
                specs[found] = spec
    if name is None and len(specs) == 1:
        (name,) = specs
    if name not in specs:
        choices = printing.as_text(list(specs))
        raise click.UsageError(f"Name one of the workflows {choices}." if specs else "The files hold no workflow.")
    return specs[name]
