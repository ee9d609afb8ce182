"""Bring stored writes under the rules for subjects, authors and objections. Their log entries stay as they are."""

from django.db import migrations
from django.db.models import F, Q

from loops.core import subjects
from loops.core.digests import digest

UNSENT = ["pending", "approved"]
SENT = ["dispatched", "unknown", "accepted", "succeeded", "failed"]
OBJECTIONS = {
    "withdraw": "A person withdrew an approval in this conversation.",
    "edit": "A person edited a write in this conversation.",
    "send_back": "A person sent back a write in this conversation.",
    "reject": "A person rejected a write in this conversation.",
}
CANCELLED = "This conversation was cancelled before."
AT_ONCE = 1000


def fold_subjects(apps, schema_editor):
    operations = apps.get_model("loops", "Operation").objects
    operations.filter(state="approved").exclude(claim=None).update(claim=None)  # It claims anew before it is sent.
    columns = "tool", "arguments", "runs_with", "subject_key", "repeat_key"
    last = ""
    while some := list(operations.exclude(subject_key="").filter(pk__gt=last).order_by("pk").only(*columns)[:AT_ONCE]):
        last = some[-1].pk
        for operation in some:
            old = operation.subject_key, operation.repeat_key
            new = subjects.refolded(operation.tool, operation.runs_with or operation.arguments, old[0])
            if new and new != old:
                operations.filter(pk=operation.pk).update(subject_key=new[0], repeat_key=new[1], logged_keys=" ".join(old))
    for pk, key in list(operations.exclude(claim=None).exclude(claim=F("subject_key")).values_list("pk", "subject_key")):
        # Two writes in doubt may now be on one subject. The second keeps its old claim, and holds it by its state.
        if not operations.filter(claim=key).exists():
            operations.filter(pk=pk).update(claim=key)


def carry_open_writes_over(apps, schema_editor):
    operations = apps.get_model("loops", "Operation").objects
    operations.filter(state__in=UNSENT, self_approval=True).update(keeps_self_approval=True)
    for operation in list(operations.filter(state__in=[*UNSENT, "dispatched", "unknown", "accepted"])):
        task = operation.task
        editors = operation.decisions.filter(verdict="edit").values_list("account_id", flat=True)
        accounts = {task.requester_id, *task.messages.values_list("author_id", flat=True), *editors} - {None}
        operation.authors = "".join(f" {pk}" for pk in sorted(accounts)) + " "
        repeats = operations.filter(repeat_key=operation.repeat_key, state__in=SENT).exclude(pk=operation.pk)
        sent = sorted(repeats.values_list("pk", "contradicted"))
        if sent and sum(1 + is_contradicted for _, is_contradicted in sent) == operation.repeats_sent:
            operation.which_repeats_sent = digest(sent)  # These are the ones that its approvers were warned of.
        operation.save(update_fields=["authors", "which_repeats_sent"])


def note_objections(apps, schema_editor):
    """Until its customer next writes, each counts as if it had just been made."""
    tasks = apps.get_model("loops", "Task").objects
    decisions = apps.get_model("loops", "Decision").objects
    ends = apps.get_model("audit", "Entry").objects.filter(kind="task.end", facts__contains='"cancelled"')
    cancelled = Q(stopping="cancelled") | Q(pk__in=ends.values("task"))
    tasks.filter(cancelled).update(objection=CANCELLED, objected_in_round=F("requests"))
    for verdict, words in OBJECTIONS.items():
        objected = decisions.filter(verdict=verdict).values("operation__task")
        tasks.filter(pk__in=objected).update(objection=words, objected_in_round=F("requests"))


class Migration(migrations.Migration):
    dependencies = [("loops", "0019_conversations_and_authors"), ("audit", "0001_initial")]
    operations = [
        migrations.RunPython(fold_subjects),
        migrations.RunPython(carry_open_writes_over),
        migrations.RunPython(note_objections),
    ]
