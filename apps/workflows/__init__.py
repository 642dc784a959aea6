"""This app serves the API that starts and forks workflows. The language itself is in `ctxmesh.workflow`."""
