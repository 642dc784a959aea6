"""The agent kit turns a Python function into an agent. docs/agents.md is the manual."""

from ctxmesh.kit.agents import Agent, agent, application, serve
from ctxmesh.kit.calls import Call
from ctxmesh.kit.identity import Identity
from ctxmesh.kit.replies import Busy, Failed, Later, Output, Tools, Unavailable, ask_person, delegate_to, handoff_to
from ctxmesh.wire import ToolCall

__all__ = [
    "Agent",
    "Busy",
    "Call",
    "Failed",
    "Identity",
    "Later",
    "Output",
    "ToolCall",
    "Tools",
    "Unavailable",
    "agent",
    "application",
    "ask_person",
    "delegate_to",
    "handoff_to",
    "serve",
]
