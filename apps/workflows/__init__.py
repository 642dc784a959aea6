"""This app starts, forks, retries, signals and records workflows' runs. The language is in `ctxmesh.workflow`."""
