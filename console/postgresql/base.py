"""Django's PostgreSQL back end, changed in three ways that its settings do not offer.

- It recovers quickly from a restart of the database. Django's pool tries its dead connections one by one, and sleeps
  longer after each.
- It works through a pooler such as PgBouncer with nothing to configure. It notices the pooler, and then keeps no
  setting and no cursor past a transaction.
- Threads of low priority share only a part of the pool, so that a page or an approved write can get a connection.
"""

import threading
from functools import cache
from typing import Any

import psycopg
from django.conf import settings
from django.db.backends.postgresql import base

from loops.models.db import has_low_priority

_SILENCE = "idle_in_transaction_session_timeout"


class DatabaseWrapper(base.DatabaseWrapper):
    _has_permit = False

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        if has_low_priority() and not self._has_permit:
            self._has_permit = _low_priority_permits().acquire()
        try:
            return self._living_connection(conn_params)
        except BaseException:
            self._release_permit()
            raise

    def _living_connection(self, conn_params: dict[str, Any]) -> Any:
        """Take a connection from the pool. If it is dead, the idle ones may be too, so all are checked at once."""
        connection = super().get_new_connection(conn_params)
        pool = self.pool
        if pool is None:
            return connection
        try:
            pool.check_connection(connection)
        except psycopg.Error:
            pool.putconn(connection)
            pool.check()
            return super().get_new_connection(conn_params)
        return connection

    def _close(self) -> None:
        try:
            super()._close()  # type: ignore[misc]
        finally:
            self._release_permit()

    def _release_permit(self) -> None:
        if self._has_permit:
            self._has_permit = False
            _low_priority_permits().release()

    def _configure_connection(self, connection: Any) -> bool:
        """Tell whether a pooler shares this connection, and make the session's settings if none does.

        A pooler shows itself by giving out process ids of its own. It keeps no setting past a transaction.
        """
        connection.is_shared = (
            connection.execute("SELECT pg_backend_pid()").fetchone()[0] != connection.info.backend_pid
        )
        if not connection.is_shared:
            self._limit_silence(connection, "SESSION")
            connection.execute("SET jit = off")  # On large tables, compiling a query takes far longer than running it.
        return super()._configure_connection(connection)  # type: ignore[misc]

    def _set_autocommit(self, autocommit: bool) -> None:
        super()._set_autocommit(autocommit)  # type: ignore[misc]
        if not autocommit and self._is_shared:
            with self.wrap_database_errors:
                self._limit_silence(self.connection, "LOCAL")

    def _limit_silence(self, connection: Any, scope: str) -> None:
        """Have the database end a transaction that falls silent, or a frozen process would keep its locks for good."""
        if _SILENCE not in self.settings_dict["OPTIONS"].get("options", ""):
            connection.execute(f"SET {scope} {_SILENCE} = {round(max(settings.LEASE_SECONDS, 5) * 1000)}")

    def chunked_cursor(self) -> Any:
        """Give a plain cursor through a pooler.

        One that outlived its transaction would be sought in another session.
        """
        self.ensure_connection()
        return self.cursor() if self._is_shared and self.autocommit else super().chunked_cursor()

    @property
    def _is_shared(self) -> bool:
        return getattr(self.connection, "is_shared", False)


@cache
def _low_priority_permits() -> threading.Semaphore:
    """One permit for each of the pool's connections that threads of low priority may hold, or wait for."""
    return threading.Semaphore(max(settings.DATABASE_CONNECTIONS - 2, 1))
