"""This app holds the drivers that call agents: over HTTP, or as a hosted model with MCP tools."""
