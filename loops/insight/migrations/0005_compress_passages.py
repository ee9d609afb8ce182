from django.db import migrations

import loops.models.fields


def compress(apps, schema_editor):
    if schema_editor.connection.vendor == "postgresql":  # The planner's statistics would keep samples of erased text.
        schema_editor.execute("ALTER TABLE insight_document ALTER COLUMN compressed SET STATISTICS 0")
    documents = apps.get_model("insight", "Document").objects.only("passages").order_by("pk")
    last = 0
    while some := list(documents.filter(pk__gt=last)[:100]):
        for document in some:
            document.compressed, document.passages = document.passages, ""
        documents.bulk_update(some, ["compressed", "passages"])
        last = some[-1].pk


class Migration(migrations.Migration):
    """The column allows null, since SQLite would otherwise rebuild the table, and lose the index's triggers."""

    dependencies = [
        ("insight", "0004_count_again"),
    ]

    operations = [
        migrations.AddField("document", "compressed", loops.models.fields.CompressedTextField(null=True)),
        migrations.RunPython(compress),
        migrations.RemoveField("document", "passages"),
        migrations.RenameField("document", "compressed", "passages"),
    ]
