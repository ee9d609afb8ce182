"""Reach into people's stored sessions."""

from django.contrib.auth import SESSION_KEY
from django.contrib.messages.storage.session import SessionStorage
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session

from loops.models import Account


def end_all(account: Account) -> None:
    own = [s.pk for s in Session.objects.iterator() if s.get_decoded().get(SESSION_KEY) == str(account.pk)]
    Session.objects.filter(pk__in=own).delete()


def drop_messages() -> None:
    """A message that waits for its page may quote a task."""
    for session in Session.objects.iterator():
        data = session.get_decoded()
        if data.pop(SessionStorage.session_key, None):
            encoded = SessionStore().encode(data)
            Session.objects.filter(pk=session.pk, session_data=session.session_data).update(session_data=encoded)
