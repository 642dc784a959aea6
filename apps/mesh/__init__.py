"""This app carries calls between agents: synchronous hops, asynchronous messages and their dead letters."""
