from django.db import migrations


class Migration(migrations.Migration):
    """The daily totals gain tokens, cost and decisions by tool, so the workers count every task again."""

    dependencies = [
        ('insight', '0003_times_and_sub_agents'),
    ]

    operations = [
        migrations.RunSQL(
            "INSERT INTO insight_change (task_id) SELECT task_id FROM insight_tally ORDER BY task_id",
            migrations.RunSQL.noop,
        ),
    ]
