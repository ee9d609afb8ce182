"""A stored mask becomes an object. Each is marked as incomplete, since it has yet to learn what nobody declared."""

import json

from django.db import migrations

_AT_ONCE = 1000


def mark_as_incomplete(apps, schema_editor):
    tasks = apps.get_model("loops", "Task").objects.using(schema_editor.connection.alias)
    while batch := list(tasks.filter(sensitive__startswith="[").order_by("pk").only("sensitive")[:_AT_ONCE]):
        for task in batch:
            fields, values, *_ = json.loads(task.sensitive)
            task.sensitive = json.dumps({"fields": fields, "values": values, "incomplete": True})
        tasks.bulk_update(batch, ["sensitive"])
    tasks.filter(sensitive="", erased_at=None).update(sensitive=json.dumps({"incomplete": True}))


class Migration(migrations.Migration):
    dependencies = [("loops", "0017_books")]

    operations = [migrations.RunPython(mark_as_incomplete)]
