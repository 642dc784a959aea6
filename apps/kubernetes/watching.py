"""This module keeps the mirror up to date by watching both sides.

An event on either side only says which namespace is due for a pass.
"""

import logging
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable

from django.db import DatabaseError, InterfaceError, connection
from django.db.models import Count, Max

from apps.kubernetes import job, passes
from apps.kubernetes.cluster import Cluster, Refused, Unreachable
from apps.kubernetes.identity import WrongCluster
from apps.kubernetes.objects import POLICIES, WORKLOADS, Type, contents, digest
from apps.kubernetes.passes import Report
from apps.kubernetes.scope import Scope
from apps.registry.models import Namespace, Tenant
from ctxmesh import outages
from ctxmesh.resources import kinds

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
RESYNC_SECONDS = 300
MAX_RETRY_SECONDS = 15

_EVERYWHERE = "*"


class Watcher:
    def __init__(self, cluster: Cluster, scope: Scope, on_report: Callable[[Report], None]) -> None:
        self._cluster = cluster
        self._scope = scope
        self._on_report = on_report
        self._lock = threading.Lock()
        self._due: dict[str, float] = {_EVERYWHERE: 0}
        self._failures: Counter[str] = Counter()
        self._revisions: dict[str, object] = {}
        self._moved_at = time.monotonic()
        self.stop = threading.Event()

    @property
    def is_healthy(self) -> bool:
        """Return False only if the watcher is stuck. Starting it again would not bring back a server that is down."""
        return time.monotonic() - self._moved_at < 2 * RESYNC_SECONDS

    def run(self) -> None:
        """Make passes as they fall due, until `stop` is set or the cluster is the wrong one.

        A pass under way still ends.
        """
        for place in self._scope.names or [_EVERYWHERE]:
            for type_ in (*(Type.of(kind) for kind in kinds.within(place)), *POLICIES, *WORKLOADS):
                self._start_watch(type_, place)
        self._start_watch(Type.of(kinds.TENANT), "")
        while not self.stop.wait(POLL_SECONDS):
            self._run_logging_errors("the database", self._poll_database)
            for place in self._take_due():
                if not self.stop.is_set():
                    self._visit(place)

    def _visit(self, place: str) -> None:
        if self._run_logging_errors(place, self._survey if place == _EVERYWHERE else lambda: self._pass(place)):
            self._failures.pop(place, None)
            if place == _EVERYWHERE:
                self._schedule(place, RESYNC_SECONDS)
        else:
            self._failures[place] += 1
            self._schedule(place, outages.backoff(self._failures[place], 0.5, MAX_RETRY_SECONDS, random.random()))

    def _run_logging_errors(self, what: str, action: Callable[[], bool]) -> bool:
        self._moved_at = time.monotonic()
        try:
            return action()
        except (Unreachable, Refused, DatabaseError, InterfaceError) as error:
            logger.warning("%s: %s", what or "tenants", error)
        except WrongCluster:
            raise
        except Exception:
            logger.exception("The pass over %s failed", what or "tenants")
        finally:
            connection.close()
        return False

    def _survey(self) -> bool:
        for namespace in job.namespaces(self._cluster, self._scope):
            self._schedule(namespace)
        return True

    def _pass(self, namespace: str) -> bool:
        report = passes.run(self._cluster, self._scope, namespace)
        self._on_report(report)
        return not report.should_retry

    def _poll_database(self) -> bool:
        rows = (
            Namespace.objects.all() if self._scope.names is None else Namespace.objects.filter(pk__in=self._scope.names)
        )
        revisions: dict[str, object] = dict(rows.values_list("name", "revision"))
        revisions[""] = Tenant.objects.aggregate(Count("id"), Max("updated_at"))
        for namespace, revision in revisions.items():
            if revision != self._revisions.get(namespace):
                self._schedule(namespace)
        self._revisions = revisions
        return True

    def _schedule(self, place: str, seconds: float = 0) -> None:
        with self._lock:
            self._due[place] = min(self._due.get(place, math.inf), time.monotonic() + seconds)

    def _take_due(self) -> list[str]:
        with self._lock:
            now = time.monotonic()
            due = sorted((place for place, at in self._due.items() if at <= now), key=self._due.__getitem__)
            self._due = {place: at for place, at in self._due.items() if at > now}
        return due

    def _start_watch(self, type_: Type, place: str) -> None:
        threading.Thread(target=self._watch, args=(type_, place), name=f"watch {type_.plural}", daemon=True).start()

    def _watch(self, type_: Type, place: str) -> None:
        """Watch one type until stopped.

        After any break in the events, such as a restart or a 410, a pass makes up for what was missed.
        """
        namespace = place.removeprefix(_EVERYWHERE)
        while not self.stop.is_set():
            try:
                version = self._cluster.version(type_, namespace)
                self._schedule(place)
                self._follow(type_, namespace, version)
            except (Unreachable, Refused) as error:  # the passes meet the same trouble, and report it
                is_absent = isinstance(error, Refused) and error.status == 404
                self.stop.wait(MAX_RETRY_SECONDS if is_absent else 1)

    def _follow(self, type_: Type, namespace: str, version: str) -> None:
        seen: dict[str, str] = {}
        while not self.stop.is_set():
            for change, live in self._cluster.events(type_, namespace, version):
                metadata = live["metadata"]
                version = metadata["resourceVersion"]
                if change == "BOOKMARK":
                    continue
                # The status of a Deployment or an autoscaler changes all day, and is nothing to the mirror.
                before, now = seen.pop(metadata["uid"], None), digest(contents(live))
                if change != "DELETED":
                    seen[metadata["uid"]] = now
                if change != "MODIFIED" or type_.is_resource or now != before:
                    self._schedule(metadata.get("namespace", ""))
            self.stop.wait(POLL_SECONDS)  # a server that is shutting down ends each watch at once
