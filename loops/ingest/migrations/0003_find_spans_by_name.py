import json

from django.db import migrations

from loops.ingest.traces import spans
from loops.transcripts import traces
from loops.transcripts.traces.spans import read as read_span


def remember_erasures(apps, schema_editor):
    """An erased trace used to keep an empty row, and its task its identity, which barred the name for good."""
    Spans, ErasedName = apps.get_model("ingest", "Spans"), apps.get_model("ingest", "ErasedName")
    tasks = apps.get_model("loops", "Task").objects.filter(origin="traces").exclude(erased_at=None)
    rows = Spans.objects.filter(task__in=tasks)
    times = dict(rows.values_list("trace", "task__erased_at")) | dict(tasks.values_list("identity", "erased_at"))
    ErasedName.objects.bulk_create(ErasedName(digest=key, erased_at=moment) for key, moment in times.items() if key)
    rows.delete()
    tasks.update(identity=None)


def note_names(apps, schema_editor):
    """Each conversation that a trace names gets a row by which an erasure finds it."""
    Spans = apps.get_model("ingest", "Spans")
    for pk in list(Spans.objects.exclude(conversation="").values_list("pk", flat=True)):
        row = Spans.objects.get(pk=pk)
        sender = spans.Sender(row.account_id, row.agent, row.team)
        names = dict.fromkeys(traces.outline_of(read_span(span))[1] for span in json.loads(spans.text_in(row)))
        for position, name in enumerate(filter(None, names)):
            row.session, row.reference = sender.session(name), spans.reference_key(name)
            if position == 0:
                row.save(update_fields=["session", "reference"])
            else:
                row.pk, row.data, row.count, row.size, row.is_waiting = None, b"", 0, 0, False
                row.save()


class Migration(migrations.Migration):

    dependencies = [
        ("ingest", "0002_erased_names"),
    ]

    operations = [
        migrations.RunPython(remember_erasures),
        migrations.RunPython(note_names),
    ]
