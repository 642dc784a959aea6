"""Run beside an agent: check the calls that come in, and pass on its calls to peers."""

import logging
import re
from typing import Any

import click
import uvloop
from yarl import URL

from ctxmesh.launcher import process
from ctxmesh.shapes import DNS_LABEL


def agent_id(text: str) -> str:
    if [bool(re.fullmatch(DNS_LABEL, part)) for part in text.split("/")] != [True, True]:
        raise ValueError(f"{text!r} should be NAMESPACE/NAME, as in default/triage.")
    return text


def url(text: str) -> str:
    if URL(text).scheme not in ("http", "https") or not URL(text).host or URL(text).user:
        raise ValueError("it should be an http:// or https:// URL, with no user name.")
    return text.rstrip("/")


def address(text: str) -> process.Address:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError(f"{text!r} should be HOST:PORT, as in 127.0.0.1:8100, or :8100 for every address.")
    host = host.strip("[]")
    return "" if host == "::" else host, int(port)  # `::` itself would serve only IPv6


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--agent", type=agent_id, required=True, metavar="NS/NAME", help="The AgentDeployment that it serves.")
@click.option("--upstream", type=url, required=True, help="The agent itself: calls go to URL/invoke.")
@click.option("--listen", type=address, required=True, metavar="HOST:PORT", help="What the agent's `endpoint` names.")
@click.option(
    "--outbound", type=address, default="127.0.0.1:2997", metavar="HOST:PORT", help="Where the agent posts its hops."
)
@click.option(
    "--platform", type=url, envvar="CTXMESH_URL", default="http://127.0.0.1:8000", show_envvar=True, help="The API."
)
@click.option(
    "--grace",
    type=click.FloatRange(0, min_open=True),
    show_default="until they end",
    metavar="SECONDS",
    help="How long calls in flight may go on after SIGTERM.",
)
def command(**options: Any) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        uvloop.run(process.serve(process.Config(**options)))
    except OSError as error:
        raise click.ClickException(f"Cannot listen: {error.strerror}") from None
