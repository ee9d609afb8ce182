import logging
from collections import Counter

import pytest
from django.apps import apps
from django.utils import timezone

from tests.promise.day import Day


class Stage:
    """Gives each day an empty database and data folder."""

    def __init__(self, engine, reset, settings, folders):
        self.engine, self._reset, self._settings, self._folders = engine, reset, settings, folders
        self.day = None
        self.met = Counter()  # Over all days, to show that a run met what it is about.

    def new_day(self, way):
        self.clear()
        self._settings.HOME = self._folders.mktemp("home")
        self.day = Day(self.engine, way)
        return self.day

    def clear(self):
        if self.day:
            self.day.bank.finish_stalled_writes()
            self._reset()


@pytest.fixture
def stage(engine, django_db_setup, settings, tmp_path_factory, monkeypatch):
    settings.ALLOWED_HOSTS = [*settings.ALLOWED_HOSTS, "localhost"]
    logging.disable(logging.WARNING)  # A failure prints its story, which thousands of lines would bury.
    stage = Stage(engine, django_db_setup, settings, tmp_path_factory)
    for field in (field for model in apps.get_models() for field in model._meta.fields):
        if getattr(field.default, "__module__", None) == timezone.__name__:  # It would not follow the engine's clock.
            monkeypatch.setattr(field, "get_default", timezone.now)
    yield stage
    logging.disable(logging.NOTSET)
    stage.clear()
