from django.db import migrations


class Migration(migrations.Migration):
    """Search gains each write's summary and each task's context, so the workers index those tasks again."""

    dependencies = [
        ("insight", "0005_compress_passages"),
    ]

    operations = [
        migrations.RunSQL(
            "INSERT INTO insight_change (task_id) SELECT task_id FROM insight_document"
            " WHERE task_id IN (SELECT task_id FROM loops_operation)"
            " OR task_id IN (SELECT id FROM loops_task WHERE context NOT IN ('', '{}')) ORDER BY task_id",
            migrations.RunSQL.noop,
        ),
    ]
