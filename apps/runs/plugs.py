"""The engine's own executors, drivers and chores."""

from apps.runs.agents import drafts, drivers
from apps.runs.agents.executor import AgentExecutor
from apps.runs.agents.http import HttpDriver
from apps.runs.engine import executors
from apps.runs.worker import chores, retention, sweeper

executors.register(drafts.EXECUTOR, AgentExecutor())

drivers.register("http", HttpDriver())

chores.register(sweeper.send_due_runs, seconds=0.25)
chores.register(sweeper.expire_overdue_runs, seconds=0.25)
chores.register(sweeper.unpark_runs, seconds=1)
chores.register(retention.prune_old_runs, seconds=600)
