"""A stored turn that had not started names no team of its own, so it gets the term for its conversation's."""

from django.db import migrations

ADD_TERMS = """
    INSERT INTO runs_runterm (run_id, term, created_at)
    SELECT run.id, left(encode(sha256(convert_to('team:' || team, 'UTF8')), 'hex'), 32)::uuid, run.created_at
    FROM conversations_conversation conversation JOIN runs_run run ON run.stream_id = conversation.id
    WHERE team IS NOT NULL AND run.parent_id IS NULL AND run.executor = 'turn' AND run.agent IS NULL
    ON CONFLICT DO NOTHING
"""


class Migration(migrations.Migration):
    dependencies = [("conversations", "0004_of_user"), ("runs", "0011_terms")]

    operations = [migrations.RunSQL(ADD_TERMS, migrations.RunSQL.noop)]
