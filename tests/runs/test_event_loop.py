"""Sharing a worker's event loop between namespaces."""

import asyncio

from apps.runs.worker import calls


def test_a_flood_begins_only_a_few_calls_ahead_of_another_namespaces():
    begun = []

    async def begin(namespace):
        await calls.pace(namespace)
        begun.append(namespace)

    async def all_at_once():
        await asyncio.gather(*map(begin, [*["flood"] * 100, "calm"]))

    calls.submit(all_at_once()).result(30)
    assert (begun.index("calm"), len(begun)) == (calls.MAX_CALLS_PER_PASS, 101)
