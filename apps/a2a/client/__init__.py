"""This package calls agents that are A2A servers, and cancels their tasks when the runs have ended."""
