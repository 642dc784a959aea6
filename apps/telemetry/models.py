from django.db import models


class MetricSum(models.Model):
    """One sample of a counter or a histogram, summed over every process that has ever run."""

    pk = models.CompositePrimaryKey("namespace", "metric", "labels", "suffix")
    namespace = models.CharField(max_length=63)
    metric = models.TextField()
    labels = models.TextField(help_text="Its other labels, as a JSON object.")
    suffix = models.TextField(help_text="What follows the metric's name, such as `_total` or `_bucket`.")
    value = models.FloatField()

    def __str__(self) -> str:
        return f"{self.metric}{self.suffix}{self.labels}"
