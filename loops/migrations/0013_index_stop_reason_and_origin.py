from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("loops", "0012_audit_indexes"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["stop_reason", "id"], name="task_by_stop_reason"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["origin", "id"], name="task_by_origin"),
        ),
    ]
