import signal
import threading
from argparse import ArgumentParser
from contextlib import closing
from typing import Any

from apps.core import probes
from apps.core.management.base import Error, PlatformCommand, integer
from apps.kubernetes import identity, job
from apps.kubernetes.cluster import Cluster, Refused, Unreachable
from apps.kubernetes.passes import Report
from apps.kubernetes.scope import Scope
from apps.kubernetes.watching import Watcher
from ctxmesh import yamltext


class Command(PlatformCommand):
    help = "Mirror resources to and from Kubernetes, with their network policies and workloads."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--watch", action="store_true", help="Keep going until SIGINT or SIGTERM.")
        add("--dry-run", action="store_true", help="Print what the cluster should hold, as YAML. It needs no cluster.")
        add("--health-port", type=integer(1, 65535), help="With --watch, answer 200 here unless stuck.")
        add("--adopt", metavar="CLUSTER_ID", help="Mirror to this cluster from now on. A refusal gives its id.")
        add("--prune", action="store_true", help="Also delete what is reported as orphaned, on either side.")

    def handle(
        self, *, watch: bool, dry_run: bool, health_port: int | None, adopt: str | None, prune: bool, **_: Any
    ) -> None:
        if watch and dry_run:
            raise Error("Give --watch or --dry-run, not both.", returncode=2)
        if prune and (watch or dry_run):
            raise Error("--prune is for one pass. Give it without --watch and --dry-run.", returncode=2)
        if adopt and dry_run:
            raise Error("Give --adopt or --dry-run, not both.", returncode=2)
        self._reported: dict[str, set[str]] = {}
        scope = Scope.from_settings()
        try:
            if adopt:
                with closing(Cluster()) as cluster:
                    identity.adopt(cluster, adopt)
            if scope.is_empty:
                self.note(
                    "Nothing is mirrored. Set CTXMESH_KUBE_NAMESPACES to a list of namespaces, with commas, or to *."
                )
            elif dry_run:
                self.stdout.write(yamltext.dumps_all(job.preview(scope)), ending="")
            elif watch:
                self._watch(scope, health_port)
            else:
                self._sync_once(scope, prune)
        except (Unreachable, Refused, identity.WrongCluster) as error:
            raise Error(str(error)) from None

    def _sync_once(self, scope: Scope, prune: bool) -> None:
        reports = job.sync(scope, prune)
        for report in reports:
            self._show(report)
        if any(report.unread for report in reports):
            raise Error("Part of the cluster could not be read, and was left as it is.")
        changes, problems = sum(len(each.changes) for each in reports), sum(len(each.problems) for each in reports)
        self.say(f"Changes: {changes}. Problems: {problems}.")

    def _watch(self, scope: Scope, health_port: int | None) -> None:
        watcher = Watcher(Cluster(), scope, self._show)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: threading.Thread(target=watcher.stop.set).start())
        with probes.serving(health_port, lambda: watcher.is_healthy):
            self.note(f"Watching {', '.join(scope.names or ['every namespace'])}.")
            watcher.run()

    def _show(self, report: Report) -> None:
        """Print the changes of a pass, and each problem once, however many passes it lasts."""
        for change in report.changes:
            self.say(f"{report.namespace}: {change}".removeprefix(": "))
        complaints = report.complaints()
        for complaint in complaints:
            if complaint not in self._reported.get(report.namespace, ()):
                self.note(complaint, self.style.WARNING)
        self._reported[report.namespace] = set(complaints)
