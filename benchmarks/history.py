"""Filling a database with copies of one real run tree, spread over the last 30 days."""

_IDS = ("id", "root_id", "parent_id", "stream_id", "run_id")
_TIMES = ("created_at", "started_at", "finished_at", "at")
_COPIED = {
    **{column: f"md5(n || {column}::text)::uuid" for column in _IDS},
    **{column: f"{column} - interval '30 days' * (1 - n::float / %(copies)s)" for column in _TIMES},
}


def copy_tree(platform, root_id, copies, run_columns=None):
    """`run_columns` gives SQL for columns that should differ between the copies, whose number is `n`."""
    [(stream_id,)] = platform.sql("SELECT stream_id FROM runs_run WHERE id = %s", [root_id])
    for table, key in (("runs_stream", "id"), ("runs_run", "stream_id"), ("runs_event", "stream_id")):
        query = "SELECT column_name FROM information_schema.columns WHERE table_name = %s"
        columns = [name for (name,) in platform.sql(query, [table])]
        changed = _COPIED | (run_columns or {}) if table == "runs_run" else _COPIED
        platform.sql(
            f"""
            INSERT INTO {table} ({", ".join(columns)}) SELECT {", ".join(changed.get(each, each) for each in columns)}
            FROM {table}, generate_series(1, %(copies)s) n WHERE {key} = %(stream)s ORDER BY n
            """,
            {"stream": stream_id, "copies": copies},
        )
    platform.sql("VACUUM ANALYZE")
