from django.db import migrations


def add(apps, schema_editor):
    """A view of the words in SQLite's search index. It stores nothing."""
    if schema_editor.connection.vendor == "sqlite":
        schema_editor.execute("CREATE VIRTUAL TABLE insight_words USING fts5vocab(insight_search, instance)")


def drop(apps, schema_editor):
    schema_editor.execute("DROP TABLE IF EXISTS insight_words")


class Migration(migrations.Migration):

    dependencies = [
        ('insight', '0001_initial'),
    ]

    operations = [
        migrations.RunPython(add, drop),
    ]
