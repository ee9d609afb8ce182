import loops.models.fields
from django.db import migrations, models

_NOTED = "The provider answered with an error: "


def lift_errors_out_of_notes(apps, schema_editor):
    Import, Finding = apps.get_model("insight", "Import"), apps.get_model("insight", "Finding")
    noted = Import.objects.filter(notes__contains=_NOTED, task__origin="import")
    for task_id, notes in list(noted.values_list("task_id", "notes")):
        lines = notes.split("\n")
        for words in (line.removeprefix(_NOTED) for line in lines if line.startswith(_NOTED)):
            Finding.objects.create(
                task_id=task_id,
                rule="provider_error",
                severity="error",
                is_refused=True,
                provider_said=words,
                cause="This was imported before lint explained errors, so no finding is tied to it.",
                mend="Run countersign lint on the file.",
            )
        kept = "\n".join(line for line in lines if not line.startswith(_NOTED))
        Import.objects.filter(task_id=task_id).update(notes=kept)


class Migration(migrations.Migration):
    """A provider's error becomes a finding. The daily totals gain problems, so the workers count every task again."""

    dependencies = [
        ('insight', '0006_index_previews_and_contexts'),
    ]

    operations = [
        migrations.AddField(
            model_name='finding',
            name='is_refused',
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name='finding',
            name='provider_said',
            field=loops.models.fields.ContentField(blank=True, default=''),
        ),
        migrations.AddField(
            model_name='import',
            name='checked',
            field=models.TextField(blank=True, default=''),
        ),
        migrations.AddField(
            model_name='subagentmark',
            name='call_position',
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name='subagentmark',
            name='call_round',
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name='subagentmark',
            name='run',
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.RunSQL(
            "INSERT INTO insight_change (task_id) SELECT task_id FROM insight_tally ORDER BY task_id",
            migrations.RunSQL.noop,
        ),
        migrations.RunPython(lift_errors_out_of_notes, migrations.RunPython.noop),
    ]
