"""The Sandbox: a namespace of manifests on the production engine, with the test's functions and the test's clock."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

from ctxmesh import jsontext, wire
from ctxmesh.engine.control import StartRequest
from ctxmesh.engine.conversations.executor import IfBusy
from ctxmesh.errors import Refusal, did_you_mean
from ctxmesh.inprocess import InProcessPlatform
from ctxmesh.jsontext import Json
from ctxmesh.kit import Agent
from ctxmesh.kit.functions import Function
from ctxmesh.manifests import Document, files_at, read
from ctxmesh.resources import manifests
from ctxmesh.roles import Role
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.testing.agents import Functions, Supplied
from ctxmesh.testing.network import Network
from ctxmesh.testing.runs import APPROVER, SandboxRun, as_payload, user

Source = str | os.PathLike[str] | Mapping[str, Json]
"""A file of manifests, a folder of them, or one manifest."""

TESTER = "tester"
"""The editor who starts runs, unless a test names someone else."""


class Sandbox:
    """Runs workflows, teams and conversations in this thread, with no server. Time passes only in `advance`.

    `agents` has a function or a kit agent for each name, or lists them under their own. `tools` has a function for each
    tool of a hosted agent's MCP servers. Both stay as attributes, which a test may change.
    """

    def __init__(
        self,
        manifests: Source | Iterable[Source],
        agents: Mapping[str, Supplied] | Iterable[Supplied] = (),
        *,
        tools: Mapping[str, Function] | None = None,
        namespace: str | None = None,
        now: datetime | None = None,
    ) -> None:
        documents = _documents(manifests)
        self._functions = Functions()
        self.agents, self.tools = self._functions.agents, self._functions.tools
        self.agents.update(agents if isinstance(agents, Mapping) else {_name_of(each): each for each in agents})
        self.tools.update(tools or {})
        self._platform = Network(self._functions, namespace or _namespace_of(documents)).platform
        self._platform.now = now.astimezone(UTC) if now else self._platform.now
        for name in (TESTER, APPROVER):
            self.user(name, Role.EDITOR)
        self._apply(documents)

    def apply(self, manifests: Source | Iterable[Source]) -> None:
        """Store more manifests, or changed ones. Raise `Refusal`, with file and line, unless all of them can run."""
        self._apply(_documents(manifests))

    def user(self, name: str, role: str = Role.RUNNER, scopes: Iterable[str] = ()) -> str:
        """Add or change a user, and return the name, for use as `by`."""
        return self._platform.add_user(name, Role(role), scopes).username

    def start(
        self,
        target: str,
        input: object = None,
        *,
        by: str = TESTER,
        plan: bool = False,
        require_approval: bool = False,
    ) -> SandboxRun:
        """Start `workflow/NAME`, `team/NAME` or `agent/NAME`, and go as far as is possible without time passing."""
        __tracebackhide__ = True
        (kind, name), platform = _target(target, "workflow", "team", "agent"), self._platform
        terms, input = StartRequest(user(platform, by), platform.namespace), as_payload({} if input is None else input)
        if plan if kind == "workflow" else require_approval:
            raise ValueError("`plan` is for an agent or a team, and `require_approval` is for a workflow.")
        if kind == "workflow":
            return SandboxRun(platform, platform.start_workflow(terms, name, input, require_approval))
        return SandboxRun(platform, platform.start_agent(terms, *_agent_or_team(kind, name), input, plan))

    def conversation(self, target: str, *, by: str = TESTER) -> "SandboxConversation":
        """Open a conversation with `team/NAME` or `agent/NAME`."""
        with_whom = _agent_or_team(*_target(target, "team", "agent"))
        conversation_id = self._platform.open_conversation(user(self._platform, by), *with_whom)
        return SandboxConversation(self._platform, conversation_id, by)

    @property
    def now(self) -> datetime:
        return self._platform.now

    def advance(self, seconds: float = 0, *, minutes: float = 0, hours: float = 0, days: float = 0) -> None:
        """Let time pass. Retries, waits and timeouts happen on the way, each at its own moment."""
        __tracebackhide__ = True
        if (span := timedelta(days, seconds, minutes=minutes, hours=hours)) < timedelta():
            raise ValueError("The clock cannot go back.")
        self._platform.sleep(span.total_seconds())

    def calls(self, agent: str) -> list[Json]:
        """Return the input of each call that the agent has had, as its guardrails left it."""
        if agent not in (known := {*self.agents, *self._platform.catalog.all(AgentSpec)}):
            raise LookupError(f"There is no agent {agent!r}{did_you_mean(agent, known)}.")
        return deepcopy(self._functions.inputs[agent])

    def tool_calls(self, tool: str) -> list[Json]:
        """Return the arguments of each call that the tool has had."""
        if tool not in self.tools:
            raise LookupError(f"There is no tool {tool!r} in `tools`{did_you_mean(tool, self.tools)}.")
        return deepcopy(self._functions.arguments[tool])

    def runs(self) -> list[SandboxRun]:
        """Return every root run, oldest first."""
        return [SandboxRun(self._platform, run.id) for run in self._platform.store.runs.values() if not run.parent_id]

    def _apply(self, documents: Sequence[Document]) -> None:
        platform = self._platform
        parsed = manifests.parse_all(documents, platform.namespace)
        ours = [(manifest, document) for manifest, document in parsed if manifest.namespace in (platform.namespace, "")]
        if not ours:
            raise Refusal(
                422, "invalid", f"None of the manifests is in the Sandbox's namespace, {platform.namespace!r}."
            )
        platform.apply(manifest for manifest, _ in ours)
        verdicts = [(platform.verdicts[manifest.kind.name, manifest.name], document) for manifest, document in ours]
        if faults := [document.locate(fault) for verdict, document in verdicts for fault in verdict.faults]:
            raise Refusal(422, "unsound", "\n".join(["The manifests are unsound.", *faults]))


class SandboxConversation:
    """A conversation in a Sandbox."""

    def __init__(self, platform: InProcessPlatform, conversation_id: UUID, owner: str) -> None:
        self._platform, self._id, self._owner = platform, conversation_id, owner

    @property
    def id(self) -> str:
        return str(self._id)

    @property
    def active_agent(self) -> str:
        return self._platform.conversations.load(self._id).active_agent

    @property
    def messages(self) -> list[wire.Message]:
        said = self._platform.conversations.messages[self._id]
        return [wire.Message(role=each.role, content=deepcopy(each.content), agent=each.agent) for each in said]

    def send(self, input: object, *, if_busy: IfBusy = "enqueue") -> SandboxRun:
        """Send a message, and return the run that answers it, after any handoffs so far."""
        __tracebackhide__ = True
        platform = self._platform
        terms = StartRequest(user(platform, self._owner), platform.namespace)
        run_id = platform.send(terms, self._id, as_payload(input), if_busy)
        while successor := platform.store.runs[run_id].handoff_to_id:
            run_id = successor
        return SandboxRun(platform, run_id)


def _documents(sources: Source | Iterable[Source]) -> list[Document]:
    if documents := list(_read(sources)):
        return documents
    raise Refusal(422, "invalid", f"There are no manifests in {sources}.")


def _read(sources: Source | Iterable[Source], name: str = "the manifest") -> Iterator[Document]:
    if isinstance(sources, Mapping):
        yield from read(jsontext.dumps(wire.plain(sources)), name)
    elif isinstance(sources, str | os.PathLike):
        for file in files_at(Path(sources)):
            yield from read(file.read_bytes(), str(file))
    else:
        for number, source in enumerate(sources, 1):
            yield from _read(source, f"manifest {number}")


def _name_of(agent: Supplied) -> str:
    return agent.name if isinstance(agent, Agent) else agent.__name__


def _namespace_of(documents: Sequence[Document]) -> str:
    """Return the one namespace that the manifests name, or else `default`."""
    named = set()
    for document in documents:
        match document.value:
            case {"metadata": {"namespace": str(namespace)}}:
                named.add(namespace)
    if len(named) > 1:
        raise ValueError(
            f"The manifests are of several namespaces. Pass one as `namespace`: {', '.join(sorted(named))}."
        )
    return named.pop() if named else "default"


def _target(target: str, *kinds: str) -> tuple[str, str]:
    kind, _, name = target.partition("/")
    if kind not in kinds or not name:
        raise ValueError(f"Expected {' or '.join(f'{each}/NAME' for each in kinds)}, not {target!r}.")
    return kind, name


def _agent_or_team(kind: str, name: str) -> tuple[str | None, str | None]:
    return (name, None) if kind == "agent" else (None, name)
