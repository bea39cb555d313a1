"""The trial that waits for a rig. It is prepared in advance, so that `ask` needs no torch."""

import json
from collections.abc import Mapping
from pathlib import Path

from nuqups.errors import require
from nuqups.runs.folder import subfolder, write_atomically
from nuqups.runs.journal import Journal

TRIAL, HEADER, PARAMETERS, EXCITATION = FILES = (
    "trial.json",
    "policy.h",
    "parameters.csv",
    "excitation.csv",
)


def store_trial(journal: Journal, files: Mapping[str, str]) -> None:
    """Prepare the next trial, unless there is one already."""
    row = (journal.recorded + 1, json.dumps(files))
    journal.sql("INSERT OR IGNORE INTO trials VALUES (?, ?, 0)", *row)


def next_trial(journal: Journal, *, asked: bool = False) -> dict[str, str] | None:
    """The files of the prepared trial; with `asked`, only if it has been handed out."""
    statement = "SELECT files FROM trials WHERE number=? AND asked>=?"
    rows = journal.sql(statement, journal.recorded + 1, asked)
    return json.loads(rows[0][0]) if rows else None


def hand_out(journal: Journal) -> Path:
    """Write the prepared trial into its own folder, and wait for its outcome from now on."""
    number, files = journal.recorded + 1, next_trial(journal)
    assert files is not None
    folder = subfolder(journal.folder, "trials", f"{number:04d}")
    for name in FILES:
        if name in files:
            write_atomically(folder / name, files[name])
        else:
            (folder / name).unlink(missing_ok=True)  # of a trial that was withdrawn
    journal.sql("UPDATE trials SET asked=1 WHERE number=? AND NOT asked", number)
    return folder


def withdraw(journal: Journal, numbers: range) -> None:
    """Set told episodes aside and unlearn them. Later ones stay, as logs to learn from anew."""
    origins, last = journal.origins(), journal.recorded
    first = journal.batch(numbers[0])[0]
    simulated = [number for number in range(first, last + 1) if number not in origins]
    require(not simulated, f"episodes {simulated} were simulated, so none can be withdrawn")
    kept = [number for number in range(first, last + 1) if number not in numbers]
    with journal.sql.transaction() as database:
        span = (numbers[0], numbers[-1])
        database.execute(
            "INSERT INTO withdrawn SELECT * FROM episodes WHERE number BETWEEN ? AND ?", span
        )
        database.execute("DELETE FROM episodes WHERE number BETWEEN ? AND ?", span)
        for new, old in enumerate(kept, first):
            origin = json.dumps({**vars(origins[old]), "asked": False})
            database.execute(
                "UPDATE episodes SET number=?, batch=?, origin=? WHERE number=?",
                (new, first, origin, old),
            )
        for table in ("metrics", "forecasts", "policies", "checkpoints"):
            database.execute(f"DELETE FROM {table} WHERE number >= ?", (first,))
        # The trial that the withdrawn episode answered waits again.
        database.execute("DELETE FROM trials WHERE number > ?", (first,))
