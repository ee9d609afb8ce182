import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('insight', '0008_one_conversation'),
        ('loops', '0025_ready_calls'),
    ]

    operations = [
        migrations.CreateModel(
            name='Wait',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('outcome', models.CharField(max_length=16)),
                ('ended_at', models.DateTimeField()),
                ('seconds', models.PositiveIntegerField()),
                ('team', models.CharField(blank=True, max_length=64)),
                ('day', models.DateField(db_index=True)),
                ('hour', models.PositiveSmallIntegerField()),
                ('tool', models.CharField(max_length=64)),
                ('group', models.CharField(blank=True, max_length=200)),
                ('person', models.CharField(blank=True, max_length=150)),
                ('operation', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='loops.operation')),
            ],
        ),
        migrations.CreateModel(
            name='WaitTotal',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('day', models.DateField()),
                ('team', models.CharField(blank=True, max_length=64)),
                ('split', models.CharField(max_length=8)),
                ('key', models.CharField(blank=True, max_length=200)),
                ('approved', models.PositiveIntegerField()),
                ('rejected', models.PositiveIntegerField()),
                ('sent_back', models.PositiveIntegerField()),
                ('expired', models.PositiveIntegerField()),
                ('slow', models.PositiveIntegerField()),
                ('seconds', models.PositiveBigIntegerField()),
                ('longest', models.PositiveIntegerField()),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('day', 'team', 'split', 'key'), name='wait_total_once')],
            },
        ),
    ]
