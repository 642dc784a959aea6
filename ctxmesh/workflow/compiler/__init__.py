"""The compiler decides whether a well-formed workflow is sound, and names every fault if it is not."""

from ctxmesh.workflow.compiler.check import check_in_catalog, check_workflow
from ctxmesh.workflow.compiler.references import World, referenced_workflows

__all__ = ["World", "check_in_catalog", "check_workflow", "referenced_workflows"]
