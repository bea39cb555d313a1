"""The run folder on disk.

Episodes, recommendations, metrics and the agent's state live in one SQLite file, so each write
is whole or absent whenever the process dies. Nothing here imports torch or runs stored code.
"""

import io
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import yaml

from nuqups.errors import InputError, require
from nuqups.problem.episode import Episode

FORMAT_VERSION = 1
CONFIG, VERSION, DATABASE, LOCK = "config.yaml", "format_version", "journal.db", ".lock"
SCHEMA = """
CREATE TABLE IF NOT EXISTS episodes (number INTEGER PRIMARY KEY, facts TEXT, arrays BLOB);
CREATE TABLE IF NOT EXISTS metrics (number INTEGER PRIMARY KEY, line TEXT);
CREATE TABLE IF NOT EXISTS policies (number INTEGER PRIMARY KEY, policy TEXT);
CREATE TABLE IF NOT EXISTS checkpoint (id INTEGER PRIMARY KEY, state BLOB);
"""


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock when the process dies."""
    lock = filelock.FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another command is working in {folder}") from None
    try:
        yield
    finally:
        lock.release()


def require_vacant(folder: Path) -> None:
    """Refuse a folder that holds anything but the remains of a creation that was cut short."""
    require(
        not (folder / CONFIG).exists() or not (folder / VERSION).exists(),
        f"{folder} already holds a run: continue it with `nuqups resume {folder}`, "
        "or choose another run_dir",
    )
    require(folder.is_dir() or not folder.exists(), f"run_dir {folder} is a file")
    remains = {LOCK, VERSION, f".{VERSION}.draft", f".{CONFIG}.draft"}
    others = {path.name for path in folder.glob("*")} - remains
    require(not others, f"run_dir {folder} is not empty")


class Journal:
    """Reads and writes one run folder. Writers hold `locked(folder)`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        for name in (VERSION, CONFIG):
            require((self.folder / name).is_file(), f"{folder} is not a run folder: no {name}")
        version = (self.folder / VERSION).read_text(encoding="utf-8").strip()
        require(version.isdecimal(), f"{self.folder / VERSION} is damaged")
        require(
            int(version) <= FORMAT_VERSION,
            f"{folder} has format version {version}, and this nuqups reads up to "
            f"{FORMAT_VERSION}: upgrade nuqups",
        )

    @classmethod
    def create(cls, folder: str | Path, config: dict[str, Any]) -> "Journal":
        folder = Path(folder)
        require_vacant(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            require_vacant(folder)
            write_atomically(folder / VERSION, f"{FORMAT_VERSION}\n")
            _write_config(folder, config)  # last: the run exists from here on
        return cls(folder)

    @property
    def config(self) -> dict[str, Any]:
        path = self.folder / CONFIG
        try:
            text = path.read_text(encoding="utf-8")
            config = yaml.safe_load(text)
        except (yaml.YAMLError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        whole = isinstance(config, dict) and text.rstrip().endswith("\n...")
        require(whole, f"{path} is cut short: its last line must be '...'")
        return config

    def save_config(self, config: dict[str, Any]) -> None:
        _write_config(self.folder, config)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        path = self.folder / DATABASE
        try:
            with closing(sqlite3.connect(path, timeout=30)) as database, database:
                database.executescript(SCHEMA)
                yield database
        except sqlite3.DatabaseError as error:
            raise InputError(f"cannot use {path}: {error}") from error

    def _query(self, statement: str, *arguments: Any) -> list[Any]:
        with self.transaction() as database:
            return database.execute(statement, arguments).fetchall()

    @property
    def recorded(self) -> int:
        """The number of episodes on disk."""
        return self._query("SELECT COALESCE(MAX(number), 0) FROM episodes")[0][0]

    @property
    def learned(self) -> int:
        """The number of episodes that the checkpoint has learned from."""
        return self._query("SELECT COALESCE(MAX(number), 0) FROM metrics")[0][0]

    def add_episode(self, number: int, episode: Episode) -> None:
        facts = asdict(episode)
        arrays = {k: facts.pop(k) for k in list(facts) if isinstance(facts[k], np.ndarray)}
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        row = (number, json.dumps(facts), buffer.getvalue())
        self._query("INSERT INTO episodes VALUES (?, ?, ?)", *row)

    def episode(self, number: int) -> Episode:
        [(facts, arrays)] = self._query("SELECT facts, arrays FROM episodes WHERE number=?", number)
        return Episode(**json.loads(facts), **np.load(io.BytesIO(arrays), allow_pickle=False))

    def add_update(
        self, number: int, metrics: dict[str, Any], policy: dict[str, Any], state: bytes
    ) -> None:
        """Store all that was learned from an episode, in one transaction."""
        text = json.dumps(policy)
        with self.transaction() as database:
            database.execute("INSERT INTO metrics VALUES (?, ?)", (number, json.dumps(metrics)))
            database.execute("REPLACE INTO checkpoint VALUES (0, ?)", (state,))
            last = database.execute("SELECT policy FROM policies ORDER BY number DESC LIMIT 1")
            if last.fetchone() != (text,):
                database.execute("INSERT INTO policies VALUES (?, ?)", (number, text))

    def checkpoint(self) -> bytes | None:
        rows = self._query("SELECT state FROM checkpoint")
        return rows[0][0] if rows else None

    def metrics(self) -> list[dict[str, Any]]:
        rows = self._query("SELECT line FROM metrics ORDER BY number")
        return [json.loads(line) for (line,) in rows]

    def policy(self, episode: int | None = None) -> dict[str, Any]:
        """The recommendation after an episode, by default the last."""
        learned = self.learned
        require(learned, f"{self.folder} has not learned from any episode yet")
        number = learned if episode is None else episode
        require(1 <= number <= learned, f"episode must be from 1 to {learned}, not {number}")
        statement = "SELECT policy FROM policies WHERE number <= ? ORDER BY number DESC LIMIT 1"
        return json.loads(self._query(statement, int(number))[0][0])


def _write_config(folder: Path, config: dict[str, Any]) -> None:
    # The end marker tells a whole file from a truncated one that still parses.
    write_atomically(folder / CONFIG, yaml.safe_dump(config, sort_keys=False, explicit_end=True))
