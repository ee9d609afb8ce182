"""A token that may decide goes round the passkey at sign-in, so it does not last."""

import io
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.core.management import CommandError, call_command
from django.db import connection

from loops.actions import accounts
from tests.support.office import words

DAY = 24 * 3600


def token(*flags):
    call_command("token", "fin", *flags, stdout=(out := io.StringIO()), stderr=io.StringIO())
    return out.getvalue().strip()


def working(*secrets):
    return [accounts.authenticate_token(secret) is not None for secret in secrets]


def test_a_deciding_token_lasts_90_days_unless_told_otherwise(engine):
    account = engine.actor("fin", "approver").account
    made = token("--days=7"), token("--may-decide"), token("--may-decide", "--days=never"), token()
    form = {"action": "token", "name": "for good", "days": "never", "may_decide": "on"}
    engine.client("admin").post(f"/accounts/{account.pk}/", form)
    assert account.tokens.get(name="for good").expires_at is None
    engine.pass_time(89 * DAY)
    assert working(*made) == [False, True, True, True]
    engine.pass_time(DAY)
    assert working(*made) == [False, False, True, True]
    for days in ("0", "-1", "", "soon", "99999999999"):
        with pytest.raises(CommandError, match="neither 'never' nor a number"):
            token(f"--days={days}")


def test_a_single_sign_on_accounts_deciding_tokens_stop_30_days_after_its_last_sign_in(engine):
    account = engine.actor("fin", "approver").account
    engine.client("fin")
    engine.pass_time(100 * DAY)
    local = engine.actor("local", "approver").account
    with connection.cursor() as cursor:  # The upgrade starts the clock, however long ago the last sign-in was.
        cursor.execute(f"CREATE TABLE socialaccount_socialaccount AS SELECT {account.pk} AS user_id")
        import_module("loops.migrations.0027_passkeys").mark_sign_on_accounts(
            apps, SimpleNamespace(connection=connection)
        )
        cursor.execute("DROP TABLE socialaccount_socialaccount")
    local.refresh_from_db()
    assert local.tokens_decide_until is None
    made = token("--may-decide"), token()
    engine.pass_time(29 * DAY)
    assert working(*made) == [True, True]
    engine.pass_time(DAY)
    assert working(*made) == [False, True]
    assert "Stopped until fin signs in again" in words(engine.client("admin").get(f"/accounts/{account.pk}/"))
    assert "unless fin signs in" in words(engine.client("fin").get("/password/"))
    assert working(*made) == [True, True]
