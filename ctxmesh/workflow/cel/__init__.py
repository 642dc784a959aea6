"""This package implements CEL, the language of a workflow's expressions.

cel-python gives the grammar and the calendar. Checking and evaluating are done here, on plain JSON values: its own
evaluator converts all the data first, has no types or cost limit, and keeps integers and doubles apart.
"""

from ctxmesh.workflow.cel.evaluator import Evaluator
from ctxmesh.workflow.cel.limits import ExpressionError, Meter, NotCheap
from ctxmesh.workflow.cel.program import Scope

__all__ = ["Evaluator", "ExpressionError", "Meter", "NotCheap", "Scope"]
