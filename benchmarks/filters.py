"""How long `GET /api/runs` takes with each filter over a million runs, for values that are common, rare and unused.

The runs are copies of one real tree of two, spread over 30 days. A figure is the slowest of five requests, after a
first, for the first page of 100 runs and then for the second. It exits with 1 if any takes 100 ms.
"""

import sys
import time
from datetime import UTC, datetime, timedelta

from benchmarks.history import copy_tree
from tests.support.agents import Agents
from tests.support.platform import standalone
from tests.support.stage import Stage, step

TARGET_MS = 100

_ID_OF = "(SELECT id FROM auth_user WHERE username = '{}')"
_CHANGED = {
    "namespace": "CASE WHEN mod(n, 10) > 0 THEN namespace ELSE 'other-' || mod(n, 19) END",
    "workflow": "workflow || '-' || mod(n, 100)",
    "user_id": f"CASE WHEN mod(n, 3) > 0 THEN {_ID_OF.format('busy')} WHEN n < 30 THEN {_ID_OF.format('rare')} "
    "ELSE 1000 + mod(n, 5000) END",
    "status": "CASE WHEN mod(n, 997) = 0 THEN 'failed' ELSE status END",
    "error": """CASE WHEN mod(n, 997) = 0 THEN '{"type": "tool_error", "message": "It broke.", "node": null}' END""",
}
# What `apps.runs.terms` would have stored. `n` counts the roots from the oldest.
_ADD_TERMS = """
    INSERT INTO runs_runterm (run_id, term, created_at)
    SELECT id, left(encode(sha256(convert_to(term, 'UTF8')), 'hex'), 32)::uuid, created_at
    FROM (
        SELECT id, created_at, row_number() OVER (ORDER BY created_at) AS n, count(*) OVER () AS total
        FROM runs_run WHERE parent_id IS NULL
    ) root, unnest(ARRAY[
        'label:order=A-' || n, 'value:A-' || n, 'label:customer=' || mod(n, 1000), 'label:env=prod', 'value:prod',
        CASE WHEN n < total / 2 THEN 'label:release=old' ELSE 'label:release=new' END,
        CASE WHEN n < 30 THEN 'team:rare' WHEN mod(n, 2) = 0 THEN 'team:busy' END
    ]) term WHERE term IS NOT NULL
"""


def queries():
    day_20, day_21 = ((datetime.now(UTC) - timedelta(days=days)).date() for days in (20, 21))
    return [
        *("label=order=A-17", "label=customer=42", "label=env=prod", "label=release=old", "label=order=none"),
        *("label=env=prod&label=order=A-17", "label=env=prod&label=release=old", "label=env=prod&label=customer=42"),
        *("label=env=prod&status=failed", "label=env=prod&finished=false", "label=env=prod&user=rare"),
        *(f"label={label}&workflow=flow-42" for label in ("env=prod", "release=old", "customer=42", "order=A-42")),
        f"label=env=prod&createdBefore={day_20}",
        *("team=busy", "team=rare", "team=none", "team=busy&label=customer=42"),
        *("user=busy", "user=rare", "user=none", "user=busy&status=failed"),
        *(f"createdAfter={day_20}", f"createdBefore={day_20}", f"createdAfter={day_21}&createdBefore={day_20}"),
        *("createdBefore=2020-01-01", "finished=false", "finished=true&root=true"),
    ]


def slowest_ms(api, url):
    def once():
        began = time.perf_counter()
        api.get(url).raise_for_status()
        return (time.perf_counter() - began) * 1000

    once()
    return max(once() for _ in range(5))


def fill(platform, runs):
    """Return a token for each sort of user, once the database has so many runs."""
    tokens = {
        "superuser": platform.env["CTXMESH_TOKEN"],
        "viewer": platform.token("viewer", "shop", "viewer"),
        **{f"{user} runner": platform.token(user, "shop", "runner") for user in ("busy", "rare")},
    }
    with Agents() as agents:
        copy_tree(platform, Stage(platform, agents, "shop").run([step("go")])["id"], runs // 2, _CHANGED)
    platform.sql(_ADD_TERMS)
    platform.sql("VACUUM ANALYZE runs_runterm")
    return tokens


def main(runs: int = 1_000_000) -> None:
    with standalone(durable=False, env={"CTXMESH_RATE_LIMIT": "0"}) as platform:
        clients = {user: platform.http(token) for user, token in fill(platform, runs).items()}
        print(f"{platform.sql('SELECT count(*) FROM runs_run')[0][0]:,} runs, in ms")
        print(f"{'':<54}{''.join(f'{user:>13}' for user in clients)}")
        worst = 0
        for query in queries():
            figures = []
            for user, api in clients.items():
                first = f"/api/runs?{query}{'&namespace=shop' * (user != 'superuser')}"
                figures.append(max(slowest_ms(api, url) for url in (first, api.get(first).json()["next"]) if url))
            print(f"{query:<54}{''.join(f'{each:>13.0f}' for each in figures)}", flush=True)
            worst = max(worst, *figures)
    if worst >= TARGET_MS:
        sys.exit(f"The slowest took {worst:.0f} ms, and should take under {TARGET_MS}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
