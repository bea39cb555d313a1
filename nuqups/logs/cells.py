"""Numbers and times from the text of cells."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from nuqups.errors import InputError

BLANK = re.compile(r"|[-–?.]+|n/?a|none|null|err(or)?|ovf|#[a-z/0]+[!?]?|-?nan\(\w*\)", re.I)
GROUPED = r"[-+]?[1-9]\d{0,2}(?:%s\d{3})+"
# Such as 1,507, whose mark may be a decimal one or may group thousands.
UNCLEAR = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
THOUSANDS = {
    ",": re.compile(GROUPED % "," + r"(?:\.\d*)?"),
    ".": re.compile(GROUPED % r"\." + r"(?:,\d*)?"),
    " ": re.compile(GROUPED % r"[\s'’]" + r"(?:[.,]\d*)?"),
}
OTHER = {".": ",", ",": "."}
CLOCK = re.compile(
    r"(?P<date>.*?[\sT_])?(\d+):(\d\d?)(?::(\d\d?))?(?:[.,:](?P<part>\d+))?\s*(?P<half>[ap]m)?"
    r"\s*(?:[a-z]{1,4}|[-+]\d\d:?\d\d)?(?:\s\d{4})?",
    re.I,
)
EPOCH = datetime(1970, 1, 1)


def number(cell: str) -> float | None:
    """NaN for a cell that says it has no value, and None for other text."""
    text = cell.strip().replace("−", "-")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        pass
    for mark, pattern in THOUSANDS.items():
        if pattern.fullmatch(text):
            return float(re.sub(r"[\s'’]", "", text).replace(mark, "").replace(",", "."))
    return math.nan if BLANK.fullmatch(text) else None


def stamp(cell: str) -> float | None:
    """The seconds of an ISO stamp, or of the time of day in any other date."""
    text = cell.strip(" []")
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        found = CLOCK.fullmatch(text)
    else:
        return (moment - (EPOCH.replace(tzinfo=UTC) if moment.tzinfo else EPOCH)).total_seconds()
    if found is None:
        return None
    parts = [int(part) for part in found.group(2, 3, 4) if part]
    if len(parts) == 2:
        parts = [*parts, 0] if found["date"] or found["half"] else [0, *parts]
    hours, minutes, seconds = parts
    if found["half"]:
        hours = hours % 12 + 12 * (found["half"].lower() == "pm")
    return 3600 * hours + 60 * minutes + seconds + float(f"0.{found['part'] or 0}")


class Numbers:
    """Reads a file's columns a block at a time, and learns what its points and commas mean."""

    def __init__(self, source: str, delimiter: str) -> None:
        self.source, self.delimiter = source, delimiter
        self.blocks: dict[str, list[np.ndarray]] = {}
        # The first cell, as (row, column, text), in which a mark is of each kind.
        self.decimal: dict[str, tuple[int, str, str]] = {}
        self.grouping: dict[str, tuple[int, str, str]] = {}
        self.unclear: dict[str, tuple[int, str, str]] = {}
        self.ambiguous: list[tuple[str, np.ndarray, list[int]]] = []  # mark, block, places
        self.whole: set[str] = set()  # columns that hold a whole number of hundreds

    def add(self, column: str, cells: Sequence[str], rows: Sequence[int]) -> None:
        values = self._plain(cells)
        if values is None:
            values, by_mark = np.empty(len(cells)), {".": list[int](), ",": list[int]()}
            spare = 1 + len(cells) // 5
            for place, (cell, row) in enumerate(zip(cells, rows, strict=True)):
                value, here = number(cell), (row, column, cell.strip())
                if value is None and spare and not any(map(str.isdigit, cell)):
                    value, spare = math.nan, spare - 1  # a logger's word for a failed reading
                if value is None:
                    raise self._error(here, "is not a number")
                values[place] = value
                if not math.isnan(value) and (mark := self._learn(here, value)):
                    by_mark[mark].append(place)
            self.ambiguous += [(mark, values, places) for mark, places in by_mark.items() if places]
        values[np.isinf(values)] = math.nan
        self.blocks.setdefault(column, []).append(values)

    def _plain(self, cells: Sequence[str]) -> np.ndarray | None:
        """The quick way, for cells that can teach us nothing new."""
        text = "\n".join(cells)
        if any(mark in text and mark not in self.decimal for mark in OTHER):
            return None
        if "," in text:
            cells = [cell.replace(",", ".") for cell in cells]
        try:
            return np.fromiter(map(float, cells), float, len(cells))
        except ValueError:
            return None

    def _learn(self, here: tuple[int, str, str], value: float) -> str | None:
        """Gives the cell's mark if that is unclear."""
        text = here[2].replace("−", "-")
        marks = re.findall("[.,]", text)
        if not marks:
            if abs(value) >= 100:
                self.whole.add(here[1])
        elif UNCLEAR.fullmatch(text):
            self.unclear.setdefault(marks[0], here)
            return marks[0]
        elif len(marks) == 1:
            self.decimal.setdefault(marks[0], here)
        else:
            self.grouping.setdefault(marks[0], here)
            if marks[-1] != marks[0]:
                self.decimal.setdefault(marks[-1], here)
        return None

    def columns(self) -> dict[str, np.ndarray]:
        """Call it once, after the last block."""
        thousands = {mark for mark in OTHER if self._groups(mark)}
        for mark, values, places in self.ambiguous:
            if mark in thousands:
                values[places] = np.round(1000 * values[places])
        return {column: np.concatenate(blocks) for column, blocks in self.blocks.items()}

    def _groups(self, mark: str) -> bool:
        other = OTHER[mark]
        if mark in self.decimal:
            rivals = self.decimal.get(other), self.grouping.get(mark)
            for first, second in (sorted([self.decimal[mark], r]) for r in rivals if r):
                problem = f"is ambiguous, as row {first[0]} uses '.' or ',' in another way"
                raise self._error(second, problem)
            return False
        if mark not in self.unclear or mark in self.grouping:
            return mark in self.grouping
        if other in self.grouping:
            return False
        here, rival = self.unclear[mark], self.decimal.get(other) or self.unclear.get(other)
        if self.delimiter == "," and (mark == "." or rival):
            if mark == "," or other not in self.decimal:
                return mark == ","
        elif not rival and here[1] not in self.whole and (mark == ",") == (self.delimiter == ";"):
            return False  # decimal commas go with semicolons
        raise self._error(
            here,
            f"is ambiguous, as its {mark!r} may group thousands or mark decimals. "
            "Save the file with decimal points and no thousands separators",
        )

    def _error(self, here: tuple[int, str, str], problem: str) -> InputError:
        row, column, cell = here
        return InputError(f"{self.source}, column {column!r}, row {row}: {cell[:40]!r} {problem}")
