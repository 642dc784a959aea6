"""What this app adds to the apps below it."""

from apps.agents.drafts import register_workflows
from apps.runs import starting
from apps.runs.engine import executors
from apps.runs.worker import chores
from apps.workflows import drafts, planning
from apps.workflows.executor import WorkflowExecutor
from ctxmesh.workflow.cel.parser import load_grammar

executors.register(drafts.EXECUTOR, WorkflowExecutor())
register_workflows(drafts.delegated)

executors.register(planning.EXECUTOR, planning.PlannerExecutor())
starting.register_planner(planning.as_planner)

chores.register(load_grammar, seconds=None)  # or the first step would, with its tree locked
