from apps.a2a.models import ServedTask
from apps.runs import retention
from apps.runs.models import Run
from tests.runs.test_retention import stream_from


def test_a_served_task_is_pruned_with_its_run(db, settings):
    settings.RETENTION_DAYS = 30
    streams = stream_from(40, 40), stream_from(40, None)
    for root in Run.objects.filter(parent_id=None):
        ServedTask.objects.create(id=root.id, run=root, stream_id=root.stream_id, target="t", context_id="c")
    retention.prune()
    assert [task.stream_id for task in ServedTask.objects.all()] == [streams[1]]
