"""The `ctxmesh` command."""
