"""All that a campaign saw from the outside: the API's runs, the users' event streams and the agents' ledger."""

from collections import defaultdict
from math import inf

from tests.chaos.users import FINAL


class Evidence:
    def __init__(self, world, orders, runs, ledger, filings=None):
        """A hosted agent's run comes with its `turns`, and `filings` has the deliveries of its tool calls."""
        self.world, self.orders, self.ledger, self.filings = world, orders, ledger, filings or {}
        self.attempt_before = {}
        """For each run that is a retry, the run that it retries. The reference interpreter works that out."""
        self.last_child_at = {}
        """By a run's id and a place in its workflow, the last sub-run that it started there."""
        self.remote_runs = set()
        """The ids of the runs whose agent is an A2A server."""
        self.lost_sessions = set()
        """The MCP sessions that their server forgot when it restarted."""
        self.runs = {run["id"]: run for run in runs}
        self._events, self._children = defaultdict(list), defaultdict(list)
        for order in orders:
            for event in order.events:
                self._events[event["runId"]].append(event)
        for run in sorted(runs, key=self.born):
            self._children[run["parentRunId"]].append(run)

    def events(self, run, type):
        return [event for event in self._events[run["id"]] if event["type"] == type]

    def born(self, run):
        return min((event["seq"] for event in self._events[run["id"]]), default=inf)

    def ended(self, run):
        return next((event["seq"] for event in self.events(run, "status") if event["data"]["status"] in FINAL), inf)

    def children(self, run):
        """Oldest first."""
        return self._children[run["id"]]

    def descendants(self, run):
        return [each for child in self.children(run) for each in (child, *self.descendants(child))]

    def sub_runs(self, run):
        """The descendants that count against a budget, as a body does not."""
        return [each for each in self.descendants(run) if each["kind"] != "body"]

    def lineage(self, run):
        """The run, then each one above it."""
        return [run, *self.lineage(self.runs[run["parentRunId"]])] if run["parentRunId"] else [run]

    def handoffs(self, run_id):
        """An accepted run, then each one that it was handed to."""
        run = self.runs.get(run_id)
        return [run, *self.handoffs(run["handoffToRunId"])] if run else []

    def attempts_before(self, run):
        """The attempts that led to this one, latest first."""
        before = self.attempt_before.get(run["id"])
        return [before, *self.attempts_before(before)] if before else []

    def attempts(self, run):
        """The earlier attempts that had this one's input, oldest first, and then the run itself."""
        return [*(each for each in reversed(self.attempts_before(run)) if each["input"] == run["input"]), run]

    def receipts(self, run):
        """For each tool call that is on the run's record as finished, its sheet and its result."""
        finished = [each for each in run.get("turns", ()) if each["kind"] == "tool" and each["finishedAt"]]
        return [(each["arguments"]["sheet"], each["result"]) for each in finished]

    def calls(self, run):
        """For each turn, its deliveries."""
        return self.ledger.get(run["id"], {})
