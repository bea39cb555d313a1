"""What a run has seen and learned, on disk. Nothing here imports torch or runs stored code."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nuqups.errors import require, require_count
from nuqups.problem.episode import Episode
from nuqups.runs import folder as files
from nuqups.runs.database import Database, pack, unpack

SCHEMA = """
BEGIN;
CREATE TABLE IF NOT EXISTS episodes
    (number INTEGER PRIMARY KEY, facts TEXT, arrays BLOB, origin TEXT, batch INTEGER);
CREATE TABLE IF NOT EXISTS withdrawn (number, facts, arrays, origin, batch);
CREATE TABLE IF NOT EXISTS metrics (number INTEGER PRIMARY KEY, line TEXT);
CREATE TABLE IF NOT EXISTS forecasts (number INTEGER PRIMARY KEY, arrays BLOB);
CREATE TABLE IF NOT EXISTS policies (number INTEGER PRIMARY KEY, policy TEXT);
CREATE TABLE IF NOT EXISTS checkpoints (number INTEGER PRIMARY KEY, state BLOB);
CREATE TABLE IF NOT EXISTS trials (number INTEGER PRIMARY KEY, files TEXT, asked INTEGER);
COMMIT;
"""


@dataclass(frozen=True)
class Origin:
    """Where an episode came from that the user told."""

    source: str  # for messages, such as a file's name
    digest: str | None = None  # of the values, to notice a second telling
    parameters: list[float] | None = None  # of the policy that ran, where known
    asked: bool = False  # the outcome of the waiting trial, not a log
    period: float | None = None  # seconds between its rows, where the log had a clock
    units: dict[str, str] | None = None  # that its headers stated, by name
    form: dict[str, Any] | None = None  # of the controller that ran, which `parameters` complete


Batch = Sequence[tuple[Episode, Origin | None]]  # a simulated episode has no origin


@dataclass(frozen=True)
class Update:
    """All that was learned from one batch of episodes."""

    metrics: list[dict[str, Any]]  # a line for each episode
    forecasts: dict[int, dict[str, np.ndarray]]
    policy: dict[str, Any]
    state: bytes


class Journal:
    """Anyone may read at any time. Writers work inside `writing()`, which migrates the folder."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        files.require_readable(self.folder)
        self.sql = Database(self.folder / files.DATABASE)
        self.sql.require_whole()
        self._locked = False

    @classmethod
    def create(cls, folder: str | Path, config: dict[str, Any], batch: Batch = ()) -> "Journal":
        database = Database(Path(folder) / files.DATABASE)
        with files.creating(Path(folder), config), database.connected(create=True) as connection:
            connection.executescript(SCHEMA)
            _insert(database, batch, first=1)
        return cls(folder)

    @contextmanager
    def writing(self) -> Iterator["Journal"]:
        if self._locked:
            yield self
            return
        with files.locked(self.folder), self.sql.connected():
            self._locked = True
            try:
                self._migrate()
                yield self
            finally:
                self._locked = False

    def _migrate(self) -> None:
        """Each step can be repeated, and the version is written last."""
        if files.format_version(self.folder) < files.FORMAT_VERSION:
            with self.sql.connected() as connection:
                connection.executescript(SCHEMA)
            self.save_config(self.config)
            files.write_atomically(self.folder / files.VERSION, f"{files.FORMAT_VERSION}\n")

    @property
    def config(self) -> dict[str, Any]:
        return files.read_config(self.folder)

    def save_config(self, config: dict[str, Any]) -> None:
        files.write_atomically(self.folder / files.CONFIG, files.config_text(config))

    def amend_config(self, changes: dict[str, Any]) -> None:
        config = self.config
        if config | changes != config:
            self.save_config(config | changes)

    @property
    def recorded(self) -> int:
        """The number of episodes on disk."""
        return self.sql("SELECT COALESCE(MAX(number), 0) FROM episodes")[0][0]

    @property
    def learned(self) -> int:
        """The number of episodes that the checkpoint has learned from."""
        return self.sql("SELECT COALESCE(MAX(number), 0) FROM metrics")[0][0]

    @property
    def logged_period(self) -> float | None:
        """The seconds between the rows of the first log that had a clock."""
        periods = (origin.period for _, origin in sorted(self.origins().items()))
        return next(filter(None, periods), None)

    @property
    def period(self) -> float | None:
        """The seconds between decisions, by the task, or else its logs, or else its simulator."""
        config = self.config
        return config["task"].get("dt") or self.logged_period or config.get("period")

    def add_episodes(self, batch: Batch) -> range:
        """Store episodes that are to be learned from together, and give their numbers."""
        return _insert(self.sql, batch, first=self.recorded + 1)

    def episode(self, number: int) -> Episode:
        [(facts, arrays)] = self.sql("SELECT facts, arrays FROM episodes WHERE number=?", number)
        return Episode(**json.loads(facts), **unpack(arrays))

    def episodes(self) -> list[Episode]:
        rows = self.sql("SELECT facts, arrays FROM episodes ORDER BY number")
        return [Episode(**json.loads(facts), **unpack(arrays)) for facts, arrays in rows]

    def origins(self) -> dict[int, Origin]:
        rows = self.sql("SELECT number, origin FROM episodes WHERE origin IS NOT NULL")
        return {number: Origin(**json.loads(origin)) for number, origin in rows}

    def batch(self, number: int) -> range:
        """The numbers of the episodes that were stored together with this one."""
        [(first, last)] = self.sql(
            "SELECT MIN(number), MAX(number) FROM episodes "
            "WHERE batch = (SELECT batch FROM episodes WHERE number=?)",
            number,
        )
        return range(first, last + 1)

    def add_update(self, update: Update, *, reversible: bool) -> None:
        """A reversible update keeps the checkpoints before it, so that it can be withdrawn."""
        number, policy = update.metrics[-1]["episode"], json.dumps(update.policy)
        lines = [(metrics["episode"], json.dumps(metrics)) for metrics in update.metrics]
        forecasts = [(n, pack(arrays)) for n, arrays in update.forecasts.items()]
        with self.sql.transaction() as database:
            database.executemany("INSERT INTO metrics VALUES (?, ?)", lines)
            database.executemany("INSERT INTO forecasts VALUES (?, ?)", forecasts)
            if not reversible:
                database.execute("DELETE FROM checkpoints")
            database.execute("INSERT INTO checkpoints VALUES (?, ?)", (number, update.state))
            last = database.execute("SELECT policy FROM policies ORDER BY number DESC LIMIT 1")
            if last.fetchone() != (policy,):
                database.execute("INSERT INTO policies VALUES (?, ?)", (number, policy))

    def checkpoint(self, number: int | None = None) -> bytes | None:
        """The last one, or the one after episode `number` if that was kept."""
        statement = "SELECT state FROM checkpoints WHERE number = COALESCE(?, number)"
        rows = self.sql(f"{statement} ORDER BY number DESC LIMIT 1", number)
        return rows[0][0] if rows else None

    def metrics(self) -> list[dict[str, Any]]:
        return [
            json.loads(line) for (line,) in self.sql("SELECT line FROM metrics ORDER BY number")
        ]

    def forecasts(self, newest: int) -> dict[int, dict[str, np.ndarray]]:
        rows = self.sql("SELECT number, arrays FROM forecasts ORDER BY number DESC LIMIT ?", newest)
        return {number: unpack(arrays) for number, arrays in reversed(rows)}

    def policies(self) -> dict[int, dict[str, Any]]:
        """Each new recommendation, under the number of the episode that led to it."""
        rows = self.sql("SELECT number, policy FROM policies ORDER BY number")
        return {number: json.loads(policy) for number, policy in rows}

    def update_after(self, episode: int | None = None) -> int:
        """The last episode of the update that learned from this one; by default, from the last."""
        learned = self.learned
        require(learned, f"{self.folder} has not learned from any episode yet")
        number = learned if episode is None else episode
        number = int(number) if isinstance(number, np.integer) else number
        require_count("episode", number)
        require(number <= learned, f"episode must be from 1 to {learned}, not {number}")
        return self.batch(number)[-1]  # episodes that were told together share one update

    def policy(self, episode: int | None = None) -> dict[str, Any]:
        """The recommendation after an episode, by default the last."""
        [(policy,)] = self.sql(
            "SELECT policy FROM policies WHERE number <= ? ORDER BY number DESC LIMIT 1",
            self.update_after(episode),
        )
        return json.loads(policy)


def _insert(sql: Database, batch: Batch, first: int) -> range:
    rows = []
    for number, (episode, origin) in enumerate(batch, first):
        arrays = {k: v for k, v in vars(episode).items() if isinstance(v, np.ndarray)}
        facts = {k: v for k, v in vars(episode).items() if k not in arrays}
        told = origin and json.dumps(vars(origin))
        rows.append((number, json.dumps(facts), pack(arrays), told, first))
    with sql.transaction() as database:
        database.executemany("INSERT INTO episodes VALUES (?, ?, ?, ?, ?)", rows)
    return range(first, first + len(rows))
