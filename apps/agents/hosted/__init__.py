"""This package runs hosted agents, for which the platform drives a model and MCP servers.

Each turn is one durable call.
"""
