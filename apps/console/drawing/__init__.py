"""Graphs as SVG, laid out on the server."""
