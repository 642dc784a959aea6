"""These models hold what the mirror remembers of its cluster."""

from django.contrib.postgres.fields import ArrayField
from django.db import models

from apps.core.fields import JSONText


class MirrorLedger(models.Model):
    """What the mirror has written to a namespace of the cluster. Losing a receipt costs one write."""

    namespace = models.CharField(max_length=63, primary_key=True)
    receipts = JSONText(default=list)
    uids = ArrayField(models.TextField(), default=list, db_default=[], help_text="What it may prune unasked.")

    class Meta:
        db_table = "registry_mirrorledger"

    def __str__(self) -> str:
        return self.namespace


class MirrorCluster(models.Model):
    """The one cluster that this database is mirrored to."""

    id = models.BooleanField(primary_key=True, default=True)
    uid = models.TextField(help_text="That of its namespace kube-system.")

    class Meta:
        db_table = "registry_mirrorcluster"
        constraints = [models.CheckConstraint(condition=models.Q(id=True), name="registry_one_cluster")]

    def __str__(self) -> str:
        return self.uid
