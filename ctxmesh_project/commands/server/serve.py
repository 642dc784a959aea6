"""Serve the REST API and the admin."""

import signal
import sys

import click
import uvicorn

from apps.telemetry.process import counting
from ctxmesh_project.commands.server import require_secret_key


@click.command(help=__doc__)
@click.option("--host", default="127.0.0.1", show_default=True, help='"" for every address, IPv4 and IPv6.')
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
def command(host: str, port: int) -> None:
    require_secret_key()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn raises it again once it has drained
    with counting():
        uvicorn.run(
            "ctxmesh_project.asgi:application",
            host=host,
            port=port,
            backlog=4096,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than load balancers keep theirs
            timeout_graceful_shutdown=5,  # streams never end by themselves, and their clients resume elsewhere
        )
