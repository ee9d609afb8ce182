from django.db import migrations, models


def keep_acceptances_apart(apps, schema_editor):
    """A caller that has reported "accepted" may still say how the write ended."""
    accepted = apps.get_model('loops', 'GateCall').objects.filter(proposal__operation__state='accepted')
    accepted.update(acceptance_digest=models.F('report_digest'), report_digest='')


class Migration(migrations.Migration):

    dependencies = [
        ('loops', '0014_queued_writes'),
    ]

    operations = [
        migrations.AddField(
            model_name='gatecall',
            name='acceptance_digest',
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddField(
            model_name='writeswitch',
            name='needs_restore',
            field=models.TextField(blank=True),
        ),
        migrations.RunPython(keep_acceptances_apart),
    ]
