"""The table of terms. Runs that are stored already get those for their team and for the source of a fork."""

import django.db.models.deletion
from django.db import migrations, models

# A context may hold \u0000, which PostgreSQL's JSON functions refuse. In format 1, `member` was `seating`.
ADD_TERMS = r"""
    INSERT INTO runs_runterm (run_id, term, created_at)
    SELECT id, left(encode(sha256(convert_to(term, 'UTF8')), 'hex'), 32)::uuid, created_at
    FROM runs_run, unnest(ARRAY[
        'team:' || coalesce(
            substring(context FROM '"speaker": ?\{"team": ?"([^"]+)"'),
            substring(context FROM '"(?:member|seating)": ?\{"team": ?"([^"]+)"')
        ),
        'fork:' || substring(context FROM '"forked_from": ?"([^"]+)"')
    ]) term
    WHERE parent_id IS NULL AND term IS NOT NULL
"""


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0010_bodies_and_signals"),
    ]

    operations = [
        migrations.CreateModel(
            name="RunTerm",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run_id", "term", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("term", models.UUIDField()),
                ("created_at", models.DateTimeField(help_text="Its run's.")),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="terms",
                        to="runs.run",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["term", "created_at", "run"], name="runterm_newest")],
            },
        ),
        migrations.RunSQL(ADD_TERMS, migrations.RunSQL.noop),
    ]
