"""An earlier release kept a provider's error among an import's notes. A migration makes it a finding."""

from importlib import import_module

from django.apps import apps

from loops.insight.models import Import
from tests.support.pages import words
from tests.support.transcripts import imported, user


def test_a_noted_error_leads_the_page_and_the_other_notes_stay(engine):
    task = imported(user("Hi."))
    notes = "Read as a paste.\nThe provider answered with an error: 400 Bad role.\nThe stream ends early."
    Import.objects.filter(task=task).update(notes=notes)
    import_module("loops.insight.migrations.0007_provider_errors_and_runs").lift_errors_out_of_notes(apps, None)
    assert Import.objects.get(task=task).notes == "Read as a paste.\nThe stream ends early."
    page = words(engine.client("developer").get(f"/tasks/{task.pk}/"))
    assert "The provider said" in page and "400 Bad role." in page and "No findings" not in page
