"""This package tests workflows, teams and conversations on the production engine, with no server.

docs/testing.md is the manual.
"""

from ctxmesh.testing.agents import NotSupplied
from ctxmesh.testing.runs import SandboxRun
from ctxmesh.testing.sandbox import Sandbox, SandboxConversation

__all__ = ["NotSupplied", "Sandbox", "SandboxConversation", "SandboxRun"]
