"""Models change apps. Their tables stay as they are."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("workflows", "0001_initial"), ("registry", "0005_move_models"), ("runs", "0005_move_models")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(
                    name="Pin",
                ),
                migrations.DeleteModel(
                    name="Workflow",
                ),
            ]
        )
    ]
