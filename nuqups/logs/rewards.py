"""A log's own rewards, for a task that has none. Each stands in the row of its action."""

import numpy as np

from nuqups.errors import InputError, require
from nuqups.logs.episodes import Opened, Reading
from nuqups.logs.headers import Layout
from nuqups.logs.text import Text

NEEDED = "The task has no reward, so each log needs a column `reward`, or an array `rewards`"


def logged_rewards(log: Opened, reading: Reading, layout: Layout) -> list[np.ndarray]:
    """(T,) for each piece. A step that spans several rows earns their sum."""
    rows, values = _column(log, reading, layout)
    earned = []
    for piece in reading.pieces:
        places = np.searchsorted(rows, piece.rows)
        own = values[places[0] : places[-1]]
        missing = np.flatnonzero(~np.isfinite(own)) + places[0]
        for row in rows[missing[:1]]:
            raise InputError(f"{reading.table.source}, row {row}: the reward is not a number")
        earned.append(np.diff(np.append(0, own.cumsum())[places - places[0]]))
    return earned


def _column(log: Opened, reading: Reading, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    source = reading.table.source
    if isinstance(log, Text):
        names, optional = [*layout.names, "reward"], [*layout.optional, "reward"]
        found = layout.find(log.find_header(layout)[2], "reward")[0]
        require(found, f"{NEEDED}, and {source} has none")
        table = log.table(Layout(names, layout.columns, layout.time, layout.angular, optional))
        kept = np.isin(table.rows, reading.table.rows)
        return table.rows[kept], table.columns["reward"][kept]
    arrays = {str(key).casefold(): value for key, value in log[1].items()}
    given, count = arrays.get("rewards", arrays.get("reward")), reading.table.rows[-1]
    require(given is not None, f"{NEEDED}, and {source} has none")
    try:
        values = np.array(given, dtype=np.float64).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"{source}: the rewards are not numbers: {error}") from error
    problem = f"{count} observations need {count - 1} rewards, not {len(values)}"
    require(count - len(values) in (0, 1), f"{source}: {problem}")
    return np.arange(1, count + 1), values
