from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('loops', '0020_carry_writes_over'),
    ]

    operations = [
        migrations.AddField(
            model_name='operation',
            name='running_on',
            field=models.CharField(blank=True, max_length=200),
        ),
    ]
