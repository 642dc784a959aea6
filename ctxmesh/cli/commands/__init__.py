"""The commands that need no database. Each module has a `command`, and a docstring for `--help`."""
