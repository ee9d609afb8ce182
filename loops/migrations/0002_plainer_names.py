from django.db import migrations, models


class Migration(migrations.Migration):
    """The tables and columns keep their names."""

    dependencies = [("loops", "0001_initial")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Setup", "AgentSnapshot"),
                migrations.AlterModelTable("AgentSnapshot", "loops_setup"),
                migrations.RenameModel("WorkerSign", "WorkerHeartbeat"),
                migrations.AlterModelTable("WorkerHeartbeat", "loops_workersign"),
                migrations.RenameField("Operation", "fallen_before", "earlier_failed_writes"),
                migrations.AlterField(
                    "Operation",
                    "earlier_failed_writes",
                    models.PositiveIntegerField(db_column="fallen_before", null=True),
                ),
            ]
        )
    ]
