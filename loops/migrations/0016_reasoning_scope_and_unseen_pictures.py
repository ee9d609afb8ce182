import hashlib
import json
from collections import defaultdict

from django.db import migrations, models


def give_rounds_their_scope(apps, schema_editor):
    """Let open tasks keep their reasoning: each round gets the scope of the model that wrote it.

    Claude's scope also holds the whole request, which was not stored. So its old thinking never matches, and stays out.
    """
    snapshots_by_scope = defaultdict(list)
    for pk, text in apps.get_model("loops", "AgentSnapshot").objects.values_list("pk", "text"):
        model = json.loads(text).get("model")
        if model:
            named = [model.get("profile"), model.get("base_url"), model.get("name")]
            encoded = json.dumps(named, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
            snapshots_by_scope[hashlib.sha256(encoded).hexdigest()].append(pk)
    rounds = apps.get_model("loops", "Round").objects.filter(task__erased_at=None)
    for scope, snapshots in snapshots_by_scope.items():
        rounds.filter(setup_id__in=snapshots).update(reasoning_scope=scope)


class Migration(migrations.Migration):
    dependencies = [
        ("loops", "0015_restore_guard_and_later_reports"),
    ]

    operations = [
        migrations.AddField(
            model_name="message",
            name="unseen_pictures",
            field=models.PositiveSmallIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="round",
            name="reasoning_scope",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.RunPython(give_rounds_their_scope, migrations.RunPython.noop),
    ]
