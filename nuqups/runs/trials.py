"""The trial that waits for a rig. It is prepared in advance, so that `ask` needs no torch."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nuqups.runs.folder import subfolder, write_atomically
from nuqups.runs.journal import Journal

TRIAL, HEADER, PARAMETERS, EXCITATION, COMMANDS, PARAMETERS_HEADER = FILES = (
    "trial.json",
    "policy.h",
    "parameters.csv",
    "excitation.csv",
    "commands.csv",
    "parameters.h",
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


def describe_trial(record: Mapping[str, Any]) -> str:
    """What the trial in a trial.json is expected to do."""
    commands, outlook, guard = (record.get(key) for key in ("setpoints", "outlook", "guard"))
    if record.get("kind") == "parameters":
        text = f"Trial {record['trial']} has {_values(record['parameters'])}."
        if "repeats" in record:
            text += f" It repeats trial {record['repeats']}, to measure how much results vary."
        return text
    text = f"Trial {record['trial']} lasts {record['steps']} step{'s' * (record['steps'] != 1)}"
    if commands and record.get("window", {}).get("setpoints"):
        columns = zip(*(record.get("commands") or [commands["default"]]), strict=True)
        text += ", with " + " and ".join(map(_command, commands["names"], columns))
    if any((gains := record.get("gains", {}).get("values", {})).values()):
        text += f". Its gains are {_values(gains)}"
    if not outlook:
        if record.get("inherited"):
            text += ". It runs a copy of your controller, with small pushes on top"
        elif record["excitation"]:
            text += ". It explores"
        text += ", and no model can say yet where it will go" * bool(record["excitation"])
        if guard and guard["calm"]:
            return (
                f"{text}, or its chance of reaching a limit. It stops pushing while it heads "
                f"outside {_ranges(guard['calm'])}."
            )
        return f"{text}."
    text += f". The model expects a return of {outlook['expected_return']:.4g}"
    if (chance := outlook["limit_chance"]) is not None:
        shown = f"{chance:.0%}" if chance >= 0.01 else "under 1%"
        text += f", and the chance of reaching a limit is {shown}"
    rows = {"moves in": "states", "ends in": "ends", "acts with": "actions"}
    return "\n  ".join([f"{text}.", *(f"{k} {_ranges(outlook[v])}" for k, v in rows.items())])


def _values(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={value:.6g}" for name, value in values.items())


def _command(name: str, values: Sequence[float]) -> str:
    low, high = min(values), max(values)
    return (
        f"{name} set to {low:.4g}"
        if low == high
        else f"{name} led between {low:.4g} and {high:.4g}"
    )


def _ranges(ranges: Mapping[str, list[float]]) -> str:
    return ", ".join(f"{name} {low:.3g} to {high:.3g}" for name, (low, high) in ranges.items())
