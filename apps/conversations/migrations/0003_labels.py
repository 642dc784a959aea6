from django.db import migrations

import apps.core.fields


class Migration(migrations.Migration):
    dependencies = [
        ("conversations", "0002_active_member"),
    ]

    operations = [
        migrations.AddField(
            model_name="conversation",
            name="labels",
            field=apps.core.fields.JSONText(default=dict),
        ),
    ]
