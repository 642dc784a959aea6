import shlex
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from apps.core.management.base import PlatformCommand, integer
from apps.devtools.stack.stack import ADMIN, Stack, until_interrupted
from ctxmesh.cli import envfile


class Command(PlatformCommand):
    help = "Run the whole platform on this machine, until Ctrl-C."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--data-dir",
            type=Path,
            default=envfile.DEFAULT_DIRECTORY,
            metavar="DIRECTORY",
            help="Where the database, the logs and the `env` file are kept. By default %(default)s.",
        )
        parser.add_argument(
            "--port", type=integer(0, 65535), default=8000, help="0 takes any free one. By default %(default)s."
        )
        parser.add_argument("--workers", type=integer(0, 64), default=1, help="By default %(default)s.")

    def handle(self, *, data_dir: Path, port: int, workers: int, **_: Any) -> None:
        self.note("Starting PostgreSQL, Redis, the API and the workers…")
        with until_interrupted(), Stack(Path(data_dir), port, workers) as stack:
            env = shlex.quote(str(Path(data_dir, "env")))
            password = stack.admin_password if self.stdout.isatty() else f"CTXMESH_ADMIN_PASSWORD in {env}"
            self.say(
                f"ctxmesh is ready.\n"
                f"  API    {stack.url}/api/docs\n"
                f"  Admin  {stack.url}/admin/  (user {ADMIN}, password {password})\n"
                f"  Logs   {data_dir}/*.log\n"
                f"  Join   set -a; . {env}; set +a"
            )
            stack.supervise()
