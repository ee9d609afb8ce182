import threading
from functools import cache
from typing import Any

import psycopg
from django.conf import settings
from django.db.backends.postgresql import base

from loops.models.db import has_low_priority


class DatabaseWrapper(base.DatabaseWrapper):
    _has_place = False

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        if has_low_priority() and not self._has_place:
            self._has_place = _places().acquire()
        try:
            return self._living_connection(conn_params)
        except BaseException:
            self._leave_place()
            raise

    def _living_connection(self, conn_params: dict[str, Any]) -> Any:
        """One dead connection condemns the idle ones too. The pool's own check sleeps 1, 2, 4... s between them."""
        connection, pool = super().get_new_connection(conn_params), self.pool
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
            self._leave_place()

    def _leave_place(self) -> None:
        if self._has_place:
            self._has_place = False
            _places().release()

    def _configure_connection(self, connection: Any) -> bool:
        """A pooler such as PgBouncer gives out process ids of its own, and keeps no setting past a transaction."""
        connection.is_shared = (
            connection.execute("SELECT pg_backend_pid()").fetchone()[0] != connection.info.backend_pid
        )
        if not connection.is_shared:
            self._limit_silence(connection, "SESSION")
            connection.execute("SET jit = off")  # On large tables it spends 70 ms compiling a query that takes 5.
        return super()._configure_connection(connection)  # type: ignore[misc]

    def _set_autocommit(self, autocommit: bool) -> None:
        super()._set_autocommit(autocommit)  # type: ignore[misc]
        if not autocommit and self._is_shared:
            with self.wrap_database_errors:
                self._limit_silence(self.connection, "LOCAL")

    def _limit_silence(self, connection: Any, scope: str) -> None:
        """A process that freezes inside a transaction would otherwise keep its row locks for good."""
        if _SILENCE not in self.settings_dict["OPTIONS"].get("options", ""):
            connection.execute(f"SET {scope} {_SILENCE} = {round(max(settings.LEASE_SECONDS, 5) * 1000)}")

    def chunked_cursor(self) -> Any:
        """Through a pooler, a cursor that outlives its transaction would be looked for in another session."""
        self.ensure_connection()
        return self.cursor() if self._is_shared and self.autocommit else super().chunked_cursor()

    @property
    def _is_shared(self) -> bool:
        return getattr(self.connection, "is_shared", False)


_SILENCE = "idle_in_transaction_session_timeout"


@cache
def _places() -> threading.Semaphore:
    """How many of the pool's connections the threads that give way may hold, or wait for."""
    return threading.Semaphore(max(settings.DATABASE_CONNECTIONS - 2, 1))
