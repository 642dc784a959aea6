"""The YAML that `sync_policies --dry-run` prints."""

from ctxmesh.yamltext import dumps_all as dumps

__all__ = ["dumps"]
