"""This module is one namespace of the platform in this process: its resources, its users, and what they can do to runs.

`ctxmesh.testing`, replay and the tests of the engine's rules all stand on it.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar
from uuid import UUID

from ctxmesh import jsontext
from ctxmesh.engine import control, workflow_requests
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Reply
from ctxmesh.engine.control import StartRequest
from ctxmesh.engine.conversations.executor import IfBusy, new_conversation
from ctxmesh.engine.local import LocalRuntime
from ctxmesh.engine.mesh import deliveries
from ctxmesh.engine.outcomes import RunRequest
from ctxmesh.engine.runs import Event, Run
from ctxmesh.engine.workflows import forks, retries
from ctxmesh.errors import not_found
from ctxmesh.jsontext import Json
from ctxmesh.resources import conditions, kinds, validation
from ctxmesh.resources.manifests import Manifest
from ctxmesh.roles import Caller
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.tenant import TenantSpec
from ctxmesh.specs.verdicts import Verdict
from ctxmesh.specs.workflow import WorkflowSpec

T = TypeVar("T")
Key = tuple[str, str]
"""A resource's kind and name."""

ADMIN = Caller(0, "admin", is_superuser=True)
_IMAGE_URL = "http://image.invalid"
"""Every `image` agent is taken to be deployed. Nothing is ever sent here."""


class InProcessPlatform(LocalRuntime):
    """Each action goes on until nothing more can happen without time passing. What the API refuses raises `Refusal`."""

    def __init__(self, call: Callable[[Invocation], Reply | None], namespace: str = "default", **options: Any) -> None:
        super().__init__(call, **options)
        self.engine.env.executors[deliveries.EXECUTOR] = deliveries.DeliveryExecutor()
        self.namespace = namespace
        self.users = {ADMIN.username: ADMIN}
        self.verdicts: dict[Key, Verdict] = {}
        self._manifests: dict[Key, Manifest] = {}
        self._revisions: dict[Key, int] = {}

    @property
    def catalog(self) -> Catalog:
        return self.store.catalog(self.namespace, None)

    @property
    def manifests(self) -> list[Manifest]:
        return list(self._manifests.values())

    # Resources and users

    def apply(self, manifests: Iterable[Manifest]) -> None:
        """Store manifests of this namespace, and tenants. As on a server, one that is unsound is stored too."""
        for manifest in manifests:
            key = manifest.kind.name, manifest.name
            if self._manifests.get(key) != manifest:
                self._manifests[key] = manifest
                self._revisions[key] = revision = self._revisions.get(key, 0) + 1
                if manifest.kind is kinds.AGENT:
                    self.store.agent_revisions[self.namespace, manifest.name, revision] = manifest.written
        self._judge()

    def delete(self, kind: str, name: str) -> None:
        del self._manifests[kind, name]
        self._revisions[kind, name] += 1
        self._judge()

    def add_user(self, name: str, role: str | None, scopes: Iterable[str] = ()) -> Caller:
        """Give a user this role, or take theirs away."""
        user_id = self.users[name].user_id if name in self.users else len(self.users)
        caller = Caller(user_id, name, scopes=tuple(scopes)).granted({self.namespace: role} if role else {})
        self.users[name] = caller
        self._publish_catalog()
        return caller

    # What users do

    def start(self, terms: StartRequest, request: RunRequest) -> UUID:
        terms.caller.require(self.namespace, "run")
        return self._settled(
            self.engine.on_new_stream(self.namespace, lambda uow: control.start(uow, terms, request))
        ).id

    def start_workflow(self, terms: StartRequest, workflow: str | WorkflowSpec, input: Json, is_gated: bool) -> UUID:
        request = workflow_requests.for_caller(self.catalog, terms.caller, workflow, input)
        return self.start(terms, workflow_requests.for_review(request) if is_gated else request)

    def start_agent(self, terms: StartRequest, agent: str | None, team: str | None, input: Json, plan: bool) -> UUID:
        return self.start(terms, control.agent_request(self.catalog, terms.caller, input, agent, team, plan))

    def control(self, caller: Caller, run_id: UUID, action: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Do one of the engine's actions to a run, such as `control.cancel`, as a user who may control that run."""
        self.controllable(caller, run_id)
        return self._settled(
            self.engine.on_run(run_id, lambda uow, run: action(uow, run, caller, *arguments, **options))
        )

    def fork(self, caller: Caller, run_id: UUID, from_step: str, latest: bool) -> UUID:
        source = self.controllable(caller, run_id)
        request = forks.request_for(self.engine.env, caller, source, from_step, latest)
        fork_id = self.start(control.fork_terms(caller, source), request)
        self.engine.on_run(source.id, lambda uow, old: forks.link(old, fork_id))
        return fork_id

    def retry(self, caller: Caller, run_id: UUID) -> UUID:
        source = retries.latest_attempt(self.store, caller, self.controllable(caller, run_id).id)
        if not source.error:
            return source.id
        retry_id = self.start(control.retry_terms(caller, source), retries.request_for(self.engine.env, caller, source))
        self.engine.on_run(source.id, lambda uow, old: retries.link(old, retry_id))
        return retry_id

    def controllable(self, caller: Caller, run_id: UUID) -> Run:
        run = self.store.runs[run_id]
        caller.require(self.namespace, "run")
        if not caller.can_see_all(self.namespace) and run.user_id != caller.user_id:
            raise not_found("The run")
        return run

    def open_conversation(self, caller: Caller, agent: str | None, team: str | None) -> UUID:
        caller.require(self.namespace, "run")
        conversation = new_conversation(self.engine.new_id(), self.catalog, caller, agent, team)
        self.conversations.save(conversation)
        return conversation.id

    def send(self, terms: StartRequest, conversation_id: UUID, input: Json, if_busy: IfBusy) -> UUID:
        terms = replace(terms, conversation_id=str(conversation_id))
        return self._settled(
            self.engine.on_stream(conversation_id, lambda uow: self.turns.send(uow, terms, input, if_busy))
        ).id

    # Looking

    def shown(self, run_id: UUID) -> Json:
        """Return the run as the API shows it."""
        input, output = self.store.load_payload(run_id, "input"), self.store.load_payload(run_id, "output")
        return jsontext.round_trip(self.store.runs[run_id].as_json(input, output))

    def tree(self, run_id: UUID) -> list[Run]:
        """Return the run and all below it, oldest first."""
        runs = (run for run in self.store.runs.values() if run_id == run.id or run_id in run.lineage)
        return sorted(runs, key=lambda run: run.ordinal)

    def events(self, run_id: UUID) -> list[Event]:
        """Return the events of the run and of all below it."""
        ids = {run.id for run in self.tree(run_id)}
        return [event for event in self.store.events[self.store.runs[run_id].stream_id] if event.run_id in ids]

    def _settled(self, result: T) -> T:
        self.run_until_idle()
        return result

    def _judge(self) -> None:
        self.verdicts = {}
        for namespace in (self.namespace, ""):
            entries = [each.entry() for each in self._manifests.values() if each.namespace == namespace]
            self.verdicts |= validation.judge(namespace, entries)
        self._publish_catalog()

    def _publish_catalog(self) -> None:
        entries = [
            replace(
                manifest.entry(),
                fault=conditions.summary(self.verdicts[key]),
                url=_IMAGE_URL,
                revision=self._revisions[key],
            )
            for key, manifest in self._manifests.items()
            if manifest.namespace
        ]
        tenants = [(each.name, each.spec) for each in self._manifests.values() if isinstance(each.spec, TenantSpec)]
        tenant = next((each for each in tenants if self.namespace in each[1].namespaces), None)
        runners = [user.user_id for user in self.users.values() if user.admitted().can_run(self.namespace)]
        self.store.catalogs[self.namespace] = Catalog(
            self.namespace, entries, self.engine.new_id().hex, tenant, runners
        )
