"""Named columns of numbers, whatever they were read from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nuqups.errors import InputError

MAX_ROWS, MAX_BYTES = 1_000_000, 500_000_000


@dataclass(frozen=True)
class Clock:
    header: str
    times: np.ndarray  # NaN where a cell is empty
    in_seconds: bool  # false where nothing gives the unit
    certain: bool  # false for a header such as `T`, which may be something else


@dataclass
class Table:
    source: str
    rows: np.ndarray  # each row's number in the file, as a spreadsheet counts
    columns: dict[str, np.ndarray]  # in the task's units; an empty cell is NaN
    headers: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)  # as stated; "" for a bare factor
    clock: Clock | None = None
    labels: dict[str, np.ndarray] = field(default_factory=dict)  # of episodes, by header
    short: list[int] = field(default_factory=list)  # rows that stop before their last cells
    resumed: list[int] = field(default_factory=list)  # rows that follow a line of text
    notes: list[str] = field(default_factory=list)  # what was mapped, converted or skipped

    def at(self, name: str, index: int) -> str:
        return f"{self.source}, column {self.headers.get(name, name)!r}, row {self.rows[index]}"

    def stacked(self, names: Sequence[str]) -> np.ndarray:
        return np.stack([self.columns[name] for name in names], -1)

    def keep(self, rows: np.ndarray) -> None:
        """Drop the rows that the mask leaves out."""
        places = np.cumsum(rows) - 1
        self.short, self.resumed = places[self.short].tolist(), places[self.resumed].tolist()
        self.rows = self.rows[rows]
        self.columns = {name: values[rows] for name, values in self.columns.items()}
        self.labels = {name: values[rows] for name, values in self.labels.items()}
        self.clock = self.clock and replace(self.clock, times=self.clock.times[rows])

    def lacks_number(self, name: str, index: int) -> InputError:
        return InputError(
            f"{self.at(name, index)}: empty, NaN or infinite, where a number is needed"
        )


def lacks_cell(source: str, row: int) -> InputError:
    return InputError(
        f"{source}, row {row}: fewer cells than the other rows, so its values may stand in the "
        "wrong columns. Mend or delete the row"
    )


def row_list(rows: Sequence[int] | np.ndarray, most: int = 4) -> str:
    """Rising row numbers for a message: `rows 3, 7 to 9 and 20 more`."""
    numbers = np.asarray(rows)
    edges = np.flatnonzero(np.diff(numbers) > 1)[:most] + 1
    runs = np.split(numbers, edges)
    words = [f"{run[0]} to {run[-1]}" if run[-1] > run[0] else f"{run[0]}" for run in runs[:most]]
    rest = f" and {len(runs[most])} more" if len(runs) > most else ""
    return f"{'rows' if len(numbers) > 1 else 'row'} {', '.join(words)}{rest}"
