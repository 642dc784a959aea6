"""The engine, which decides what every run does next. It is pure: it is given a `Store`, a clock and randomness, and
hands back its messages, timers and calls as data. docs/architecture.md is the guide to it.
"""
