"""Where conversations are kept between runs."""

import asyncio
import hashlib
import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, Protocol


class Store(Protocol):
    """Texts by session. The methods may be async, so a Redis client will do."""

    def get(self, session: str, /) -> Any: ...

    def set(self, session: str, text: str, /) -> Any: ...


class Folder:
    """A store with a file for each conversation, which the processes of one machine can share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def get(self, session: str) -> str | None:
        try:
            return self._file(session, "json").read_text(encoding="utf-8")
        except FileNotFoundError:
            return None

    def set(self, session: str, text: str) -> None:
        """A crash leaves the old text or the new one, and never a part."""
        draft = self._file(session, "draft")
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._file(session, "json"))

    def delete(self, session: str) -> None:
        """Forget a conversation that is over, as when its customer asks to be erased."""
        for ending in ("json", "draft", "lock"):
            self._file(session, ending).unlink(missing_ok=True)

    @asynccontextmanager
    async def lock(self, session: str) -> AsyncIterator[None]:
        """Keep other processes out of a conversation. SQLite's lock works on every system, and ends with a crash."""
        with closing(sqlite3.connect(self._file(session, "lock"), timeout=0)) as file:
            while not _take_lock(file):
                await asyncio.sleep(0.05)
            yield

    def _file(self, session: str, ending: str) -> Path:
        """A session's name may hold anything, so the file is named by its digest."""
        return self._path / f"{hashlib.sha256(str(session).encode()).hexdigest()}.{ending}"


def _take_lock(file: sqlite3.Connection) -> bool:
    try:
        file.execute("PRAGMA journal_mode = OFF")
        file.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True
