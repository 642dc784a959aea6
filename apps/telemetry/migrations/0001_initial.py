from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="MetricSum",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "namespace",
                        "metric",
                        "labels",
                        "suffix",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("namespace", models.CharField(max_length=63)),
                ("metric", models.TextField()),
                ("labels", models.TextField(help_text="Its other labels, as a JSON object.")),
                (
                    "suffix",
                    models.TextField(help_text="What follows the metric's name, such as `_total` or `_bucket`."),
                ),
                ("value", models.FloatField()),
            ],
        ),
    ]
