from celery import Celery

# No fixups: Celery's Django fixup manages connections around each task, and the engine borrows them more briefly.
app = Celery("ctxmesh", fixups=[])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()
app.autodiscover_tasks()
