import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from apps.core.management.base import PlatformCommand
from apps.devtools.demo.tour import Switchboard, Tour
from apps.devtools.stack.asgi import served
from apps.devtools.stack.stack import ADMIN, Stack, until_interrupted
from ctxmesh.cli.terminal import runs
from ctxmesh.client import Client

# Shorter than the default, so that the killed worker is not waited for long.
LEASE_SECONDS = 4


class Command(PlatformCommand):
    help = (
        "Start everything, and show a workflow and a team at work. "
        "In a terminal it then stays up until Ctrl-C. It leaves nothing behind."
    )

    def handle(self, **_: Any) -> None:
        self.say("Starting PostgreSQL, Redis, the API and a Celery worker…")
        with until_interrupted(), ExitStack() as cleanup:
            directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ctxmesh-demo-")))
            switchboard = Switchboard()
            agents_url = cleanup.enter_context(served(switchboard))
            stack = cleanup.enter_context(Stack(directory, env={"CTXMESH_LEASE_SECONDS": str(LEASE_SECONDS)}))
            client = cleanup.enter_context(Client(stack.url, stack.token, "default"))

            tour = Tour(stack, client, switchboard, runs.console())
            tour.apply(agents_url)
            tour.small_claim()
            tour.large_claim()
            tour.conversation()

            if sys.stdin.isatty() and self.stdout.isatty():
                self.say(
                    f"\nIt is all still running. Ctrl-C stops it and deletes its data.\n"
                    f"  Admin  {stack.url}/admin/  (user {ADMIN}, password {stack.admin_password})\n"
                    f"  API    {stack.url}/api/docs\n"
                    f"  Chat   set -a; . {directory}/env; set +a; {sys.argv[0]} chat team/help-desk"
                )
                stack.supervise()
