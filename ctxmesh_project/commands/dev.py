"""Run the whole platform on this machine, until Ctrl-C."""

import shlex
import sys
from pathlib import Path

import click

from apps.devtools.stack.stack import ADMIN, Stack, until_interrupted
from ctxmesh.cli import envfile


@click.command(help=__doc__)
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=envfile.DEFAULT_DIRECTORY,
    show_default=True,
    help="Where the database, the logs and the `env` file are kept.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes any free one.")
@click.option("--workers", type=click.IntRange(0, 64), default=1, show_default=True)
def command(data_dir: Path, port: int, workers: int) -> None:
    click.echo("Starting PostgreSQL, Redis, the API and the workers…", err=True)
    with until_interrupted(), Stack(data_dir, port, workers) as stack:
        env = shlex.quote(str(data_dir / "env"))
        password = stack.admin_password if sys.stdout.isatty() else f"CTXMESH_ADMIN_PASSWORD in {env}"
        click.echo(
            f"ctxmesh is ready.\n"
            f"  API    {stack.url}/api/docs\n"
            f"  Admin  {stack.url}/admin/  (user {ADMIN}, password {password})\n"
            f"  Logs   {data_dir}/*.log\n"
            f"  Join   set -a; . {env}; set +a"
        )
        stack.supervise()
