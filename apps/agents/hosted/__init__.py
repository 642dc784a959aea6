"""Hosted agents: the platform plays the agent, with a model and MCP servers. Each turn is one durable call."""
