"""This package lays out graphs on the server, to be shown as SVG."""
