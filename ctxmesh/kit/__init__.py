"""The agent kit turns a Python function into an agent. docs/agents.md is the manual."""

from ctxmesh.kit.agents import Agent, agent, application, serve
from ctxmesh.kit.calls import Call
from ctxmesh.kit.identity import Identity
from ctxmesh.kit.replies import Busy, Failed, Later, Tools, Unavailable, delegate_to, handoff_to

__all__ = [
    "Agent",
    "Busy",
    "Call",
    "Failed",
    "Identity",
    "Later",
    "Tools",
    "Unavailable",
    "agent",
    "application",
    "delegate_to",
    "handoff_to",
    "serve",
]
