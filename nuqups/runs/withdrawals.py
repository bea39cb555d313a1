"""Taking told episodes back, and taking that back in turn."""

import hashlib
import json
import sqlite3

from nuqups.errors import require
from nuqups.runs.journal import Journal, Origin

LEARNED = ("metrics", "forecasts", "policies", "checkpoints")
# A withdrawn origin holds [its withdrawal's mark, the later episodes of the same tell].
LAST = """
SELECT rowid, number, origin FROM withdrawn
WHERE rowid = (SELECT MAX(rowid) FROM withdrawn) OR json_extract(origin, '$.withdrawal') =
    (SELECT json_extract(origin, '$.withdrawal') FROM withdrawn ORDER BY rowid DESC LIMIT 1)
ORDER BY rowid
"""


def withdraw(journal: Journal, numbers: range) -> None:
    """Set episodes aside and unlearn them. Later ones stay, and are learned from anew."""
    batch = journal.batch(numbers[0])
    first, followers = batch[0], batch[-1] - numbers[-1]
    _require_told(journal, first)
    with journal.sql.transaction() as database:
        _set_aside(database, first)
        [(mark,)] = database.execute("SELECT COALESCE(MAX(rowid), 0) + 1 FROM withdrawn")
        span = (numbers[0], numbers[-1])
        database.execute(
            "INSERT INTO withdrawn SELECT number, facts, arrays, "
            "json_set(origin, '$.withdrawal', json_array(?, ?)), batch FROM episodes "
            "WHERE number BETWEEN ? AND ? ORDER BY number",
            (mark, followers, *span),
        )
        database.execute("DELETE FROM episodes WHERE number BETWEEN ? AND ?", span)
        _renumber(database, numbers[-1] + 1, -len(numbers))
        _unlearn(database, first)


def last_withdrawn(journal: Journal) -> tuple[range, list[Origin]]:
    """The numbers that the episodes of the last withdrawal had, and where they came from."""
    rows = journal.sql(LAST)
    require(rows, f"{journal.folder} has no withdrawal to undo")
    first = min(rows[0][1], journal.recorded + 1)
    fields = [json.loads(origin) for _, _, origin in rows]
    origins = [Origin(**{k: v for k, v in told.items() if k != "withdrawal"}) for told in fields]
    return range(first, first + len(rows)), origins


def restore(journal: Journal, numbers: range) -> None:
    """Put the episodes of the last withdrawal back as `numbers`.

    If the run then has the very episodes that it had, it gets back what it had learned from them.
    """
    rows = journal.sql(LAST)
    [(batch,)] = journal.sql("SELECT batch FROM withdrawn WHERE rowid=?", rows[0][0])
    first = journal.batch(numbers[0] - 1)[0] if batch < rows[0][1] else numbers[0]
    _require_told(journal, first)
    with journal.sql.transaction() as database:
        _renumber(database, numbers[0], len(numbers))
        for number, (row, _, _) in zip(numbers, rows, strict=True):
            database.execute(
                "INSERT INTO episodes SELECT ?, facts, arrays, "
                "json_remove(origin, '$.withdrawal'), NULL FROM withdrawn WHERE rowid=?",
                (number, row),
            )
            database.execute("DELETE FROM withdrawn WHERE rowid=?", (row,))
        followers = json.loads(rows[0][2]).get("withdrawal", [0, 0])[1]
        span = (numbers[0], numbers[-1] + followers)
        database.execute("UPDATE episodes SET batch=? WHERE number BETWEEN ? AND ?", (first, *span))
        _unlearn(database, first)
        _put_back(database)


def _require_told(journal: Journal, first: int) -> None:
    """What a simulation learned has no checkpoint to go back to."""
    origins = journal.origins()
    simulated = [number for number in range(first, journal.recorded + 1) if number not in origins]
    require(not simulated, f"episodes {simulated} were simulated, so none can be withdrawn")


def _renumber(database: sqlite3.Connection, first: int, shift: int) -> None:
    """Move the episodes from `first` on. Each `tell` stays a batch, named by its first number."""
    database.execute(
        "UPDATE episodes SET number = -(number + :shift), batch = CASE WHEN batch >= :first "
        "THEN batch + :shift ELSE batch END WHERE number >= :first",
        {"first": first, "shift": shift},
    )
    database.execute("UPDATE episodes SET number = -number WHERE number < 0")


def _unlearn(database: sqlite3.Connection, first: int) -> None:
    for table in LEARNED:
        database.execute(f"DELETE FROM {table} WHERE number >= ?", (first,))
    # The trial that a withdrawn episode answered waits again.
    database.execute("DELETE FROM trials WHERE number > ?", (first,))


def _set_aside(database: sqlite3.Connection, first: int) -> None:
    """Keep what was learned from episode `first` on: another version would learn something else."""
    key = _episodes_digest(database)
    for table in (*LEARNED, "trials"):
        database.execute(
            f"CREATE TABLE IF NOT EXISTS withdrawn_{table} AS "
            f"SELECT *, '' AS episodes FROM {table} WHERE 0"
        )
        database.execute(f"DELETE FROM withdrawn_{table} WHERE episodes=?", (key,))
        database.execute(
            f"INSERT INTO withdrawn_{table} SELECT *, ? FROM {table} WHERE number >= ?",
            (key, first),
        )


def _put_back(database: sqlite3.Connection) -> None:
    key = _episodes_digest(database)
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    for table in (*LEARNED, "trials") if "withdrawn_trials" in tables else ():
        rows = database.execute(f"SELECT * FROM withdrawn_{table} WHERE episodes=?", (key,))
        for *row, _ in rows.fetchall():
            places = ", ".join("?" * len(row))
            database.execute(f"INSERT OR REPLACE INTO {table} VALUES ({places})", row)
        database.execute(f"DELETE FROM withdrawn_{table} WHERE episodes=?", (key,))


def _episodes_digest(database: sqlite3.Connection) -> str:
    digest = hashlib.sha256()
    rows = database.execute(
        "SELECT facts, json(origin), batch, arrays FROM episodes ORDER BY number"
    )
    for *facts, arrays in rows:
        digest.update(repr(facts).encode() + (arrays or b""))
    return digest.hexdigest()
