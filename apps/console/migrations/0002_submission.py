"""The table of the forms that have been sent."""

import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("console", "0001_cache"),
    ]

    operations = [
        migrations.CreateModel(
            name="Submission",
            fields=[
                (
                    "id",
                    models.TextField(
                        help_text="A keyed digest of the user, the address and the fields.",
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "location",
                    models.TextField(help_text="Where it led. Null until it has been carried out.", null=True),
                ),
                ("created_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
            ],
        ),
    ]
