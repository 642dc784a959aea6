"""This module defines the spec of a GuardrailPolicy."""

from ctxmesh.guardrails import Policy


class GuardrailPolicySpec(Policy):
    """What to block, redact or record in the inputs, outputs and tool outputs of the agents that name it."""
