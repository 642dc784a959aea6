import signal
import sys
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

import uvicorn
from django.conf import settings
from django.utils.module_loading import import_string

from apps.core.draining import DrainingServer
from apps.core.management.base import PlatformCommand, integer, require_secret_key
from apps.core.protocol import BoundedHttpProtocol


class Command(PlatformCommand):
    help = "Serve the REST API and the admin."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--host", default="127.0.0.1", help='"" for every address, IPv4 and IPv6. By default %(default)s.'
        )
        parser.add_argument("--port", type=integer(1, 65535), default=8000, help="By default %(default)s.")

    def handle(self, *, host: str, port: int, **_: Any) -> None:
        require_secret_key()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn raises it again once it has drained
        config = uvicorn.Config(
            import_string(settings.ASGI_APPLICATION),
            host=host,
            port=port,
            backlog=4096,
            lifespan="on",
            http=BoundedHttpProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than load balancers keep theirs
        )
        with suppress(KeyboardInterrupt):
            DrainingServer(config).run()
