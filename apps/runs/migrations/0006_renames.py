from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("runs", "0005_move_models")]

    operations = [
        migrations.RenameField("run", "brief", "context"),
        migrations.RenameField("run", "memory", "reused"),
    ]
