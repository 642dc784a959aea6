"""An agent's run: its calls, the tools that it asks for, and its delegations."""
