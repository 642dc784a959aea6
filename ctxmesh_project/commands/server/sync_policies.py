"""Mirror resources to and from Kubernetes, with their network policies and workloads."""

import signal
import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import click
from django.core.exceptions import ImproperlyConfigured

from apps.kubernetes import identity, job
from apps.kubernetes.cluster import Cluster, Refused, Unreachable
from apps.kubernetes.passes import Report
from apps.kubernetes.scope import Scope
from apps.kubernetes.watching import Watcher
from ctxmesh import yamltext
from ctxmesh.cli.terminal.printing import note, say


@click.command(help=__doc__)
@click.option("--watch", is_flag=True, help="Keep going until SIGINT or SIGTERM.")
@click.option("--dry-run", is_flag=True, help="Print what the cluster should hold, as YAML. It needs no cluster.")
@click.option("--health-port", type=click.IntRange(1, 65535), help="With --watch, answer 200 here unless stuck.")
@click.option("--adopt", metavar="CLUSTER_ID", help="Mirror to this cluster from now on. A refusal gives its id.")
@click.option("--prune", is_flag=True, help="Also delete what is reported as orphaned, on either side.")
def command(watch: bool, dry_run: bool, health_port: int | None, adopt: str | None, prune: bool) -> None:
    if watch and dry_run:
        raise click.UsageError("Give --watch or --dry-run, not both.")
    if prune and (watch or dry_run):
        raise click.UsageError("--prune is for one pass. Give it without --watch and --dry-run.")
    if adopt and dry_run:
        raise click.UsageError("Give --adopt or --dry-run, not both.")
    try:
        scope = Scope.from_settings()
        if adopt:
            with closing(Cluster()) as cluster:
                identity.adopt(cluster, adopt)
        if scope.is_empty:
            note("Nothing is mirrored. Set CTXMESH_KUBE_NAMESPACES to a list of namespaces, with commas, or to *.")
        elif dry_run:
            click.echo(yamltext.dumps_all(job.preview(scope)), nl=False)
        elif watch:
            _watch(scope, health_port)
        else:
            _once(scope, prune)
    except (ImproperlyConfigured, Unreachable, Refused, identity.WrongCluster) as error:
        raise click.ClickException(str(error)) from None


def _once(scope: Scope, prune: bool) -> None:
    reports, printer = job.sync(scope, prune), _Printer()
    for report in reports:
        printer.show(report)
    if any(report.unread for report in reports):
        raise click.ClickException("Part of the cluster could not be read, and was left as it is.")
    changes, problems = sum(len(each.changes) for each in reports), sum(len(each.problems) for each in reports)
    say(f"Changes: {changes}. Problems: {problems}.")


def _watch(scope: Scope, health_port: int | None) -> None:
    watcher = Watcher(Cluster(), scope, _Printer().show)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: threading.Thread(target=watcher.stop.set).start())
    if health_port:
        _serve_health(watcher, health_port)
    note(f"Watching {', '.join(scope.names or ['every namespace'])}.")
    watcher.run()


def _serve_health(watcher: Watcher, port: int) -> None:
    class Health(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(200 if watcher.is_healthy else 503)
            self.end_headers()

    server = ThreadingHTTPServer(("", port), Health, bind_and_activate=False)
    server.socket.close()  # its own is for IPv4 alone, and probes come over IPv6 where pods have only that
    has_ipv6 = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_ipv6 else socket.AF_INET
    server.socket = socket.create_server(("", port), family=family, dualstack_ipv6=has_ipv6)
    threading.Thread(target=server.serve_forever, daemon=True).start()


class _Printer:
    """Says each problem once, however many passes it lasts."""

    def __init__(self) -> None:
        self._said: dict[str, set[str]] = {}

    def show(self, report: Report) -> None:
        for change in report.changes:
            say(f"{report.namespace}: {change}".removeprefix(": "))
        complaints = report.complaints()
        for complaint in complaints:
            if complaint not in self._said.get(report.namespace, ()):
                note(complaint, "yellow")
        self._said[report.namespace] = set(complaints)
