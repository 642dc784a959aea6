"""The interface of `Stage` over `InProcessPlatform`, with agents that speak the protocol itself, rightly or not."""

from collections import defaultdict
from dataclasses import dataclass, replace
from uuid import UUID

from ctxmesh import jsontext
from ctxmesh.engine import control
from ctxmesh.engine.agents import replies
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.control import StartRequest
from ctxmesh.engine.conversations import state
from ctxmesh.engine.conversations.executor import TurnExecutor
from ctxmesh.engine.runs import event_json
from ctxmesh.engine.workflows import signals
from ctxmesh.errors import Refusal
from ctxmesh.inprocess import ADMIN, InProcessPlatform
from ctxmesh.resources.manifests import parse
from ctxmesh.specs.workflow import WorkflowSpec
from tests.support import manifests
from tests.support.agents import echo
from tests.support.teams import Talk

NAMESPACE = "default"


def held(call):
    """Leave the call in flight, until `answer` or its deadline."""


@dataclass
class LocalCall:
    body: dict
    key: str
    at: float
    """On the stage's clock, in seconds."""
    invocation: Invocation | None

    @property
    def input(self):
        return self.body["input"]


def refused(action, *arguments, **options):
    """Return the status and the code with which the action is refused."""
    try:
        action(*arguments, **options)
    except Refusal as refusal:
        return refusal.status, refusal.code
    raise AssertionError("It was not refused.")


class LocalStage:
    """A namespace that starts with the registry `main` and the agent `echo`. A run is the API's JSON for it.

    Each action goes on until nothing more can happen without time passing. A refusal is raised.
    A handler takes a `LocalCall`, and returns a reply's body, a `Reply`, or None to leave the call in flight.
    """

    namespace = NAMESPACE

    def __init__(self, **options):
        self.runtime = InProcessPlatform(self._call, NAMESPACE, **options)
        self.store, self.engine = self.runtime.store, self.runtime.engine
        self._handlers, self._calls = {}, defaultdict(list)
        self.apply(manifests.registry())
        self.agent("echo")

    # Resources and users

    def apply(self, *items):
        self.runtime.apply(map(parse, items))

    def delete(self, kind, name):
        self.runtime.delete(kind, name)

    def agent(self, name, handler=echo, **spec):
        self._handlers[name] = handler
        self.apply(manifests.agent(name, **spec))

    def workflow(self, steps, name="flow", **spec):
        self.apply(manifests.workflow(name, steps, **spec))
        assert self.catalog.fault(WorkflowSpec, name) is None

    def user(self, name, role, scopes=()):
        """Return a caller with this role, or with none if it is None."""
        return self.runtime.add_user(name, role, scopes).admitted()

    @property
    def catalog(self):
        return self.store.catalogs[NAMESPACE]

    def keep_history(self, messages):
        """Show agents at most so many earlier messages."""
        self.runtime.turns = TurnExecutor(self.runtime.conversations, messages)
        self.engine.env.executors[state.EXECUTOR] = self.runtime.turns

    # What users do

    def start(self, input=None, name="flow", by=ADMIN, require_approval=False, **terms):
        """Start a workflow. `name` may be an inline spec."""
        workflow = name if isinstance(name, str) else WorkflowSpec.parse(name)
        terms, input = StartRequest(by, NAMESPACE, **terms), {} if input is None else input
        return self.runtime.shown(self.runtime.start_workflow(terms, workflow, input, require_approval))

    def start_agent(self, name=None, input=None, by=ADMIN, team=None, plan=False, **terms):
        return self.runtime.shown(
            self.runtime.start_agent(StartRequest(by, NAMESPACE, **terms), name, team, input, plan)
        )

    def start_team(self, input="go", name="crew", **options):
        return self.start_agent(input=input, team=name, **options)

    def run(self, steps, input=None, **spec):
        self.workflow(steps, **spec)
        return self.rest(self.start(input))

    def answer_of(self, handler, input=None, **spec):
        """Return the run of one agent with this handler."""
        self.agent("solo", handler, **spec)
        return self.rest(self.start_agent("solo", input))

    def decide(self, run, decision="approve", by=ADMIN, **options):
        self.engine.on_run(_id(run), lambda uow, it: control.decide(uow, it, by, decision == "approve", **options))
        return self._settled(run)

    def cancel(self, run, by=ADMIN):
        self.engine.on_run(_id(run), lambda uow, it: control.cancel(uow, it, by))
        return self._settled(run)

    def fork(self, run, from_step, latest=False, by=ADMIN):
        return self.runtime.shown(self.runtime.fork(by, _id(run), from_step, latest))

    def retry(self, run, by=ADMIN):
        return self.runtime.shown(self.runtime.retry(by, _id(run)))

    def signal(self, run, name, payload=None, by=ADMIN):
        self.engine.on_run(_id(run), lambda uow, it: signals.send(uow, it, by, name, payload))
        return self._settled(run)

    def open_conversation(self, agent=None, team=None, by=ADMIN):
        return self.runtime.open_conversation(by, agent, team)

    def send(self, conversation_id, input, by=ADMIN, if_busy="enqueue", scopes=None):
        return self.runtime.shown(
            self.runtime.send(StartRequest(by, NAMESPACE, scopes), conversation_id, input, if_busy)
        )

    # What agents and the clock do

    def answer(self, run, body):
        """Answer the call that this run has in flight."""
        self.runtime.answer(_id(run), _reply(body))
        return self._settled(run)

    def release(self, name, handler=echo):
        """Give an agent this handler, for the calls that it has in flight and for those to come."""
        self._handlers[name] = handler
        for call in self.in_flight(name):
            self.answer(call.body["run"], handler(call))

    def sleep(self, seconds):
        self.runtime.sleep(seconds)

    def rest(self, run):
        """Return the run once it is final or needs a person, letting up to a day pass for that."""
        for seconds in (0, *[0.1] * 20, *(2**n for n in range(17))):
            self.sleep(seconds)
            if (run := self.get(run))["finishedAt"] or run["requiresAction"]:
                return run
        raise AssertionError(run)

    # Looking

    def get(self, run):
        return self.runtime.shown(_id(run))

    def children(self, run):
        """Return all that is below the run, oldest first."""
        return [self.runtime.shown(each.id) for each in self.runtime.tree(_id(run))[1:]]

    def steps(self, run):
        return [child["step"] for child in self.children(run)]

    def events(self, run, type=None):
        return [event_json(each) for each in self.runtime.events(_id(run)) if type in (None, each.type)]

    def calls(self, name):
        return list(self._calls[name])

    def in_flight(self, name):
        """Return the agent's calls that have been neither answered nor aborted."""
        work = {claim.work.key: claim.work for claim in self.runtime.in_flight.values()}
        return [replace(call, invocation=work[call.key]) for call in self._calls[name] if call.key in work]

    def _settled(self, run):
        self.runtime.run_until_idle()
        return self.get(run)

    def _call(self, invocation):
        call = LocalCall(
            jsontext.round_trip(invocation.body()), invocation.key, self.runtime.now.timestamp(), invocation
        )
        self._calls[invocation.agent].append(replace(call, invocation=None))  # it would keep its catalog alive
        return _reply(self._handlers[invocation.agent](call))


class LocalTalk(Talk):
    """One conversation on a `LocalStage`."""

    def __init__(self, stage, by=ADMIN, **target):
        self._stage, self._by = stage, by
        self._id = stage.open_conversation(by=by, **(target or {"team": "crew"}))
        self.id = str(self._id)

    def send(self, input, **options):
        return self._stage.send(self._id, input, self._by, **options)

    @property
    def active(self):
        return self._stage.runtime.conversations.load(self._id).active_agent

    @property
    def transcript(self):
        return [
            (each.agent or each.role, each.content) for each in self._stage.runtime.conversations.messages[self._id]
        ]

    def events(self, type):
        return [each["data"] for each in map(event_json, self._stage.store.events[self._id]) if each["type"] == type]


def _id(run):
    return UUID(run["id"])


def _reply(given):
    return replies.parse(jsontext.round_trip(given)) if isinstance(given, dict) else given
