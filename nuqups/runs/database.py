"""One SQLite file, so that each write is whole or absent whenever the process dies."""

import io
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nuqups.errors import InputError, require


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._kept: sqlite3.Connection | None = None

    @contextmanager
    def connected(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        """Nested uses share the outermost connection."""
        try:
            if self._kept is not None:
                yield self._kept
                return
            require(create or self.path.is_file(), f"{self.path} is missing")
            # A path, since SQLite refuses a URI that names a host, as a Windows share's does.
            with closing(sqlite3.connect(self.path.absolute(), timeout=30)) as connection:
                # Unlike a write-ahead log, this works on a cluster's network file system.
                connection.execute("PRAGMA journal_mode=TRUNCATE")
                self._kept = connection
                try:
                    yield connection
                finally:
                    self._kept = None
        except sqlite3.DatabaseError as error:
            raise InputError(f"cannot use {self.path}: {error}") from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.connected() as connection, connection:
            yield connection

    def __call__(self, statement: str, *arguments: Any) -> list[Any]:
        with self.transaction() as connection:
            return connection.execute(statement, arguments).fetchall()

    def require_whole(self) -> None:
        """SQLite itself would read the missing end of a last page as zeros."""
        with self.transaction() as connection:
            connection.execute("BEGIN")
            [(size,)] = connection.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            )
            require(0 < size <= self.path.stat().st_size, f"{self.path} is cut short")


def pack(arrays: Mapping[str, Any]) -> bytes | None:
    if not arrays:
        return None
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def unpack(blob: bytes | None) -> dict[str, Any]:
    return {} if blob is None else dict(np.load(io.BytesIO(blob), allow_pickle=False))
