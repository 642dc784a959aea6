#!/usr/bin/env python
"""The same as the `ctxmesh` command, Django's own commands included."""

from ctxmesh.cli.main import main

if __name__ == "__main__":
    main()
