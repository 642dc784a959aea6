"""The figures behind the charts."""

from datetime import UTC, datetime, timedelta

import pytest

from apps.console import trends
from apps.console.templatetags.charts import charts
from apps.console.trends import Sample, summarize

NOW = datetime(2030, 1, 31, 12, 0, 30, tzinfo=UTC)


def sample(status="succeeded", minutes_ago=0, seconds=1, cost=None, tokens=0):
    created = NOW - timedelta(minutes=minutes_ago, seconds=1)
    return Sample(status, created, None if status == "running" else created + timedelta(seconds=seconds), cost, tokens)


def headlines(samples):
    return [chart.whole and f"{chart.whole.figure} {chart.whole.detail}" for chart in charts(summarize(samples, NOW))]


@pytest.mark.parametrize(("minutes", "period"), [(29, "minute"), (30, "10 minutes"), (29 * 1440, "day")])
def test_the_bars_are_the_narrowest_that_hold_every_run(minutes, period):
    trend = summarize([sample(), sample(minutes_ago=minutes)], NOW)
    assert (trend.period, sum(bar.summary.judged for bar in trend.bars), trend.cut_at) == (period, 2, None)


def test_a_cancelled_run_counts_only_for_cost_and_an_unfinished_one_not_at_all():
    judged = [sample(seconds=2, cost=1), sample("failed", seconds=4), sample("expired", seconds=9)]
    assert headlines([sample("running", cost=9), sample("cancelled", seconds=50, cost=2), *judged]) == [
        "33.3% succeeded, 1 of 3",
        "4.0 s median, 95% within 9.0 s",
        "$3.00 in all, $1.50 a run",
    ]
    assert headlines([sample("cancelled")]) == [None] * 3
    assert summarize([sample("running")], NOW) is None


def test_a_total_says_when_it_lacks_runs_that_used_tokens():
    assert headlines([sample(cost=1), sample(tokens=5), sample()])[2] == "$1.00 without 1 of unknown cost, $1.00 a run"


def test_too_many_runs_leave_only_the_bars_that_are_whole():
    trend = summarize([sample(), sample(minutes_ago=2), *[sample(minutes_ago=3)] * (trends.MAX_RUNS - 2)], NOW)
    assert ([bar.summary.judged for bar in trend.bars], trend.whole.judged) == ([1, 0, 1], 2)
    assert trend.cut_at == datetime(2030, 1, 31, 11, 58, tzinfo=UTC)


def test_one_failure_among_the_most_that_are_read_still_shows():
    trend = summarize([*[sample()] * (trends.MAX_RUNS - 1), sample("failed")], NOW)
    success = charts(trend)[0].whole
    assert (success.figure, success.front < 0.99, trend.cut_at) == ("99.9%", True, sample().created_at)
