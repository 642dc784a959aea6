"""An agent's run keeps one revision of its agent for all its turns. What it is allowed to do follows today's."""

from pydantic import ValidationError

from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import NewerVersion, UnitOfWork
from ctxmesh.specs.agent import AgentSpec, ToolPolicy
from ctxmesh.specs.modelroute import ModelRouteSpec

MAX_FAILED_POLLS = 5


def choose(uow: UnitOfWork, run: Run) -> AgentSpec:
    """Note the revision that the next call is made under, and return its spec. The agent must exist.

    It is today's until the agent has given a turn or begun a remote task, so an edit still mends a first call that
    cannot be delivered.
    """
    agent = run.agent or ""
    is_first_call = "turn_entry" not in run.state and "has_task" not in run.state
    earlier = None if is_first_call else _earlier(uow, run)
    today = uow.catalog.all(AgentSpec)[agent]
    if earlier and not _is_retired(uow, run, earlier, today):
        return _restricted(earlier, today)
    run.agent_revision = uow.catalog.revision_of(AgentSpec, agent)
    return today


def spec_of(uow: UnitOfWork, run: Run) -> AgentSpec | None:
    """Return the spec that the run works under, or None if its agent has been deleted."""
    today = uow.catalog.get(AgentSpec, run.agent or "")
    return _restricted(earlier, today) if today and (earlier := _earlier(uow, run)) else today


def _earlier(uow: UnitOfWork, run: Run) -> AgentSpec | None:
    """Return the run's revision, if the agent has been changed since."""
    agent, number = run.agent or "", run.agent_revision
    if number is None or number == uow.catalog.revision_of(AgentSpec, agent):
        return None
    # The key has the run in it: the numbers of a deleted agent start again once its history has been pruned.
    written = uow.cached((run.id, "agent", number), lambda: uow.env.store.load_agent(run.namespace, agent, number))
    try:
        return None if written is None else AgentSpec.model_validate(written)
    except ValidationError:
        raise NewerVersion(f"Revision {number} of {agent} cannot be read.") from None


def _is_retired(uow: UnitOfWork, run: Run, earlier: AgentSpec, today: AgentSpec) -> bool:
    """Tell whether what ran an earlier revision is gone, so that keeping it could only fail the run."""
    if earlier.model:
        return uow.catalog.get(ModelRouteSpec, earlier.model.route_ref) is None
    if earlier.image:
        return not today.image
    # Only its own server may know a remote task, so one poll that fails is not reason enough to leave.
    has_lost_task = "has_task" in run.state and run.state.get("outages", 0) >= MAX_FAILED_POLLS
    return earlier.endpoint != today.endpoint and ("gives_up" in run.state or has_lost_task)


def _restricted(earlier: AgentSpec, today: AgentSpec) -> AgentSpec:
    """Hold an earlier revision to today's restrictions as well as to its own.

    Its own still count because an edit that removes a tool will also remove the approval that the tool needed.
    """
    old, new = earlier.runtime.tool_policy, today.runtime.tool_policy
    both = {"deny": [*old.deny, *new.deny], "require_approval": [*old.require_approval, *new.require_approval]}
    ask = earlier.runtime.ask and (today.runtime.ask or earlier.runtime.ask)
    runtime = earlier.runtime.model_copy(update={"tool_policy": ToolPolicy().model_copy(update=both), "ask": ask})
    return earlier.model_copy(update={"runtime": runtime, "external": earlier.external or today.external})
