from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('outbox', '0002_policy_events'),
    ]

    operations = [
        migrations.AlterField(
            model_name='delivery',
            name='event',
            field=models.CharField(choices=[('task.ended', 'Task ended'), ('operation.approval_needed', 'Approval needed'), ('operation.outcome_unknown', 'Outcome unknown'), ('operation.escalated', 'Approval escalated'), ('operation.settled', 'Accepted write ended'), ('operation.ended', 'Gated write ended'), ('operation.contradicted', 'Outcome contradicted'), ('operation.overdue', 'Accepted write is overdue'), ('operation.reminder', 'Approval expires soon')], max_length=32),
        ),
    ]
