"""Change the stored browser sessions of people who are signed in."""

from django.contrib.auth import SESSION_KEY
from django.contrib.messages.storage.session import SessionStorage
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session

from loops.models import Account


def end_all(account: Account, but: str | None = None) -> None:
    """Sign the account out everywhere, except in the session whose key is `but`."""
    own = [each.pk for each in Session.objects.iterator() if each.get_decoded().get(SESSION_KEY) == str(account.pk)]
    Session.objects.filter(pk__in=set(own) - {but}).delete()


def drop_messages() -> None:
    """Drop the notices that wait to be shown on a page, since one may quote a task that was erased."""
    for session in Session.objects.iterator():
        data = session.get_decoded()
        if data.pop(SessionStorage.session_key, None):
            encoded = SessionStore().encode(data)
            Session.objects.filter(pk=session.pk, session_data=session.session_data).update(session_data=encoded)
