"""Print the JSON Schema of all manifests, for editors. It needs no server."""

import click

from ctxmesh.cli.terminal import printing
from ctxmesh.resources import schema

HELP = f"""{__doc__}

\b
Save it outside the folder of manifests, and begin each YAML document with its path:
  # yaml-language-server: $schema=../ctxmesh.schema.json
"""


@click.command(help=HELP)
def command() -> None:
    printing.data(schema.of_all_manifests())
