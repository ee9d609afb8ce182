import django.utils.timezone
from django.db import migrations, models

from loops.audit import triggers


class Migration(migrations.Migration):

    initial = True

    dependencies = [
    ]

    operations = [
        migrations.CreateModel(
            name='Head',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('log_id', models.CharField(max_length=64)),
                ('length', models.PositiveBigIntegerField(default=0)),
                ('digest', models.CharField(max_length=64)),
                ('compacted_to', models.PositiveBigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name='Verification',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('length', models.PositiveBigIntegerField()),
                ('anchored_to', models.PositiveBigIntegerField(null=True)),
                ('with_checkpoint', models.BooleanField(default=False)),
                ('problems', models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name='Entry',
            fields=[
                ('number', models.PositiveBigIntegerField(primary_key=True, serialize=False)),
                ('time', models.CharField(max_length=27)),
                ('kind', models.CharField(max_length=40)),
                ('actor', models.CharField(blank=True, max_length=150)),
                ('credential', models.CharField(blank=True, max_length=64)),
                ('task', models.TextField(blank=True)),
                ('operation', models.TextField(blank=True)),
                ('facts', models.TextField()),
                ('digest', models.CharField(max_length=64)),
            ],
            options={
                'indexes': [models.Index(fields=['time', 'number'], name='entry_by_time'), models.Index(fields=['kind', 'number'], name='entry_by_kind'), models.Index(fields=['actor', 'number'], name='entry_by_actor'), models.Index(fields=['task', 'number'], name='entry_by_task')],
            },
        ),
        migrations.RunPython(triggers.create, triggers.drop),
    ]
