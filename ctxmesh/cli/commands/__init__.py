"""The commands that need no database. Each module has a `command`, and a line in `ctxmesh.cli.main.COMMANDS`."""
