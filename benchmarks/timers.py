"""How late a timer fires: from a run's deadline until it has expired, and from a retry's `due_at` until its call."""

import statistics
from datetime import datetime

from tests.support.agents import Agents, hang
from tests.support.platform import standalone
from tests.support.stage import Stage, failing, step

SAMPLES = 40
SECONDS = 0.3


def between(earlier, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


def lateness_of_a_timeout(stage):
    [child] = stage.children(stage.rest(stage.start(name="timeout")))
    return between(child["createdAt"], child["finishedAt"]) - SECONDS


def lateness_of_a_retry(stage):
    """The delay has jitter, so its end is read from the row while the retry waits."""
    run, due = stage.start(name="retry"), []
    while not due:
        due = stage.platform.sql("SELECT due_at FROM runs_run WHERE parent_id = %s AND due_at > now()", [run["id"]])
    _, retry = stage.children(stage.rest(run))
    return between(due[0][0].isoformat(), retry["startedAt"])


def main() -> None:
    with standalone() as platform, Agents() as agents:
        stage = Stage(platform, agents, "bench")
        stage.agent("stuck", hang), stage.agent("broken", failing())
        stage.workflow([step("a", "stuck", timeoutSeconds=SECONDS)], name="timeout")
        stage.workflow([step("a", "broken", retries=1, retryDelaySeconds=SECONDS)], name="retry")
        stage.run([step("a")])
        for name, measure in (
            ("A timeout ends its run", lateness_of_a_timeout),
            ("A retry starts", lateness_of_a_retry),
        ):
            late = [1000 * measure(stage) for _ in range(SAMPLES)]
            print(f"{name} {statistics.median(late):.0f} ms late at the median, and {max(late):.0f} ms at worst")
