from django.db import models

from apps.core.fields import JSONText
from apps.registry.models import Resource


class Workflow(Resource):
    pass


class Pin(models.Model):
    """A workflow and all that it refers to, as they were when a run started. Runs with the same specs share one."""

    id = models.TextField(primary_key=True, help_text="A digest of the specs.")
    specs = JSONText(help_text="By name. A spec that was given inline has the empty name.")

    def __str__(self) -> str:
        return self.id
