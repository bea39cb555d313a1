"""Named columns of numbers from a CSV file, as spreadsheets and loggers write them."""

import csv
import difflib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nuqups.errors import InputError, require

MAX_ROWS, MAX_BYTES = 1_000_000, 500_000_000
TITLE_LINES = 50  # how far down the header may be
DELIMITERS = ",;\t"


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, np.ndarray]  # an empty cell is NaN
    rows: np.ndarray  # each row's number in the file, as a spreadsheet counts

    def at(self, column: str, index: int) -> str:
        return f"{self.path}, column {column!r}, row {self.rows[index]}"

    def numbers(self, names: Sequence[str], rows: slice = slice(None)) -> np.ndarray:
        """(rows, names), all finite."""
        values = np.stack([self.columns[name][rows] for name in names], -1)
        for row, column in np.argwhere(~np.isfinite(values))[:1]:
            place = self.at(names[column], row + (rows.start or 0))
            raise InputError(f"{place}: empty, NaN or infinite, where a number is needed")
        return values


def require_small(path: Path) -> None:
    size = path.stat().st_size
    require(size <= MAX_BYTES, f"{path} has {size} bytes, and the limit is {MAX_BYTES}")


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        yield from file


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip().removeprefix("#").strip() for cell in cells]  # NumPy writes "# header"


def _places(header: list[str], name: str) -> list[int]:
    """Letter case counts only where it tells two columns apart."""
    exact = [i for i, cell in enumerate(header) if cell == name]
    return exact or [i for i, cell in enumerate(header) if cell.casefold() == name.casefold()]


def find_header(path: Path, names: Sequence[str]) -> tuple[int, str, list[str]]:
    """The row, delimiter and cells of the line that holds most of the names."""
    wanted, best, most = {name.casefold() for name in names}, (1, ",", [""]), (-1, 0)
    for row, line in enumerate(itertools.islice(_lines(path), TITLE_LINES), 1):
        for delimiter in DELIMITERS:
            try:
                cells = _cells(line, delimiter)
            except csv.Error as error:
                raise InputError(f"{path}, row {row}: {error}") from error
            if (score := (len(wanted & set(map(str.casefold, cells))), len(cells))) > most:
                best, most = (row, delimiter, cells), score
    return best


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Optional columns that hold text get a number for each distinct text."""
    require_small(path)
    too_long = any(itertools.islice(_lines(path), MAX_ROWS + TITLE_LINES, None))
    require(not too_long, f"{path} has more than the limit of {MAX_ROWS} rows")
    header_row, delimiter, header = find_header(path, required)
    places = {}
    for name in (*required, *optional):
        found = _places(header, name)
        require(len(found) < 2, f"{path}, row {header_row}: column {name!r} appears twice")
        if found:
            places[name] = found[0]
        elif name in required:
            close = difflib.get_close_matches(name, set(header) - set(required), n=1)
            hint = f" Is it {close[0]!r}?" if close else ""
            raise InputError(
                f"{path}, row {header_row}: the header has no column {name!r}.{hint} "
                f"It needs {', '.join(required[:30])}, in UTF-8 text."
            )
    require(len(set(places.values())) == len(places), f"{path}: two names share one column")

    reader = csv.reader(
        itertools.islice(_lines(path), header_row, None), delimiter=delimiter, skipinitialspace=True
    )
    number, rows = _Numbers(path), []
    columns: dict[str, list[float]] = {name: [] for name in places}
    try:
        for cells in reader:
            if not "".join(cells).strip():
                continue
            rows.append(row := header_row + reader.line_num)
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(f"{path}, row {row}: more cells than the header has names")
            for name, place in places.items():
                cell = cells[place] if place < len(cells) else ""
                columns[name].append(
                    number(cell, name, row) if name in required else number.label(cell)
                )
    except csv.Error as error:
        raise InputError(f"{path}, row {header_row + reader.line_num}: {error}") from error
    require(rows, f"{path} has no rows under its header")
    return Table(path, {name: np.array(values) for name, values in columns.items()}, np.array(rows))


class _Numbers:
    """Takes a decimal point or a decimal comma, but not both: one would group thousands."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.marks: dict[str, int] = {}
        self.labels: dict[str, float] = {}

    def __call__(self, cell: str, column: str, row: int) -> float:
        for mark in ".,":
            if mark in cell:
                self.marks.setdefault(mark, row)
        try:
            value = float(cell.replace(",", ".").replace("−", "-")) if cell.strip() else math.nan
        except ValueError:
            problem = "is not a number"
        else:
            if len(self.marks) < 2:
                return value
            problem = (
                f"is ambiguous, as row {min(self.marks.values())} has the other of '.' and ','"
            )
        raise InputError(f"{self.path}, column {column!r}, row {row}: {cell[:40]!r} {problem}")

    def label(self, cell: str) -> float:
        return self.labels.setdefault(cell.strip(), len(self.labels))
