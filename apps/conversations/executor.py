from apps.agents.executor import AgentExecutor
from apps.agents.replies import ToolCall
from apps.conversations import handoff, transcript, turns
from apps.runs.engine.outcomes import Draft
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from ctxmesh.jsontext import Json


class TurnExecutor(AgentExecutor):
    """The root run that answers a message: an agent's run with a history, and the means to hand off."""

    def history(self, tree: Tree, run: Run) -> list[Json]:
        if "summary" not in run.brief:
            return transcript.history(run)
        summary = run.brief["summary"]
        return [{"role": "assistant", "agent": run.brief["summary_by"], "content": summary}] if summary else []

    def tools(self, tree: Tree, run: Run) -> list[Json]:
        return [*super().tools(tree, run), *handoff.offer(tree.catalog, run)]

    def successor(self, tree: Tree, run: Run, call: ToolCall) -> Draft:
        return handoff.successor(tree, run, call)

    def ended(self, tree: Tree, run: Run) -> None:
        super().ended(tree, run)
        turns.end(tree, run)
