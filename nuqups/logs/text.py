"""A table from a text file, as spreadsheets and loggers write them."""

import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from nuqups.errors import InputError, require
from nuqups.logs.cells import Numbers, number, stamp
from nuqups.logs.headers import LABEL, SAMPLE_ROWS, Header, Layout, listed, names_role
from nuqups.logs.table import MAX_BYTES, MAX_ROWS, Table, row_list
from nuqups.problem.columns import SECONDS, TIME, unit_key

PREAMBLE_LINES = 10_000  # how far down the header may be
DELIMITERS = ",;\t| "
BLOCK = 256  # rows that are held as text at once; more would keep the garbage collector busy
FOOTER_LINES = 10
HEADER_ROWS = 3  # that may belong to the header, above it and below
COUNTERS = ("", "no", "nr", "id", "index", "row", "seed", "iteration", "test")
WORDED_VALUE = re.compile(r"[-+−]?\d[\d.,]*\s*[^\d\s.,]{1,6}|true|false|yes|no|pass|fail", re.I)
NUMERIC = frozenset("0123456789-+.")
SUMMARY = re.compile(
    r"(grand )?(totals?|sum|mean|average|avg|median|min|max|std(ev)?|count):?", re.I
)
OTHER_FORMATS = {".mat": "a MATLAB file", ".npy": "one bare array"}
OTHER_FORMATS |= dict.fromkeys((".xlsx", ".xls", ".xlsm", ".ods"), "a spreadsheet")


def read_bytes(path: Path) -> bytes:
    """All at once, since a pipe cannot be read twice."""
    too_large = f"{path} has more than the limit of {MAX_BYTES} bytes"
    require(path.stat().st_size <= MAX_BYTES, too_large)
    with path.open("rb") as file:
        data = file.read() if path.is_file() else file.read(MAX_BYTES + 1)
    require(len(data) <= MAX_BYTES, too_large)
    return data


def _split(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record, after the number of its last line."""
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, cells


def _names(line: str, delimiter: str) -> list[str]:
    line = line.strip(" \n").lstrip("#%")  # NumPy writes "# header"
    if delimiter == " ":  # a name may hold spaces: `err [rad]`, `Heater 1`
        words = re.findall(r'"[^"]*"|\S+(?: \d+(?!\S))?(?: [\[(][^\])]*[\])])?', line)
        return [word.strip('"') for word in words]
    return [cell.strip() for _, cells in _split([line], delimiter) for cell in cells]


def _holds_values(line: str) -> bool:
    """Whether a line is mostly numbers, whatever its delimiter."""
    words = re.split(r"[,;|\t]", line) if re.search(r"[,;|\t]", line) else line.split()
    words = [word for word in (word.strip('" \n') for word in words) if word]
    count = sum(word[0] in NUMERIC and word[-1].isdigit() for word in words)
    return not line.lstrip().startswith(("#", "%")) and 2 * count > len(words)


def _is_number(cell: str) -> bool:
    value = number(cell)
    return value is not None and not math.isnan(value)


class Text:
    def __init__(self, path: Path) -> None:
        kind = OTHER_FORMATS.get(path.suffix.lower())
        require(not kind, f"{path} is {kind}, and logs are text or NPZ: save it as CSV in UTF-8")
        self.source, self.data = str(path), read_bytes(path)
        require(self.data.strip(), f"{self.source} is empty")
        start = self.data[:4096]
        require(
            5 * start.count(0) <= len(start),
            f"{path} is UTF-16 or binary, since it begins {start[:12]!r}: save it as CSV in UTF-8",
        )
        lines = max(self.data.count(b"\n"), self.data.count(b"\r"))
        self.too_long = f"{path} has more than the limit of {MAX_ROWS} rows"
        require(lines <= MAX_ROWS + PREAMBLE_LINES, self.too_long)

    def lines(self, after: int = 0) -> Iterator[str]:
        file = io.TextIOWrapper(io.BytesIO(self.data), encoding="utf-8-sig", errors="replace")
        return itertools.islice(file, after, None)

    def find_header(self, layout: Layout) -> tuple[int, str, Header]:
        """The row, delimiter and cells of the last line above the values with most of the names."""
        best, most, values = (1, ",", Header([])), (0, 0), 0
        for row, line in enumerate(itertools.islice(self.lines(), PREAMBLE_LINES), 1):
            numeric = _holds_values(line)
            values += numeric and line.lstrip('" ')[0] in NUMERIC
            whole = most[0] == len(layout.names)
            if values > 200 or (whole and (numeric or self._fits(line, best, layout))):
                break
            for delimiter in () if numeric else reversed(DELIMITERS):
                try:
                    header = Header(_names(line, delimiter))
                except csv.Error as error:
                    raise InputError(f"{self.source}, row {row}: {error}") from error
                # With no name found, the widest line is the likeliest to show what there is.
                count = layout.count(header)
                score = count, 0 if count or delimiter == " " else sum(map(bool, header.cells))
                if score >= most and any(header.cells):
                    best, most = (row, delimiter, header), score
        return best

    @staticmethod
    def _fits(line: str, found: tuple[int, str, Header], layout: Layout) -> bool:
        """Whether a line has a number under the first name."""
        cells, place = _names(line, found[1]), layout.find(found[2], layout.names[0])[0][0]
        return len(cells) == len(found[2].cells) and number(cells[place] or "x") is not None

    def table(self, layout: Layout) -> Table:
        row, delimiter, header = self.find_header(layout)
        if not layout.count(header) and len(header.cells) < len(layout.names):
            for row, line in enumerate(itertools.islice(self.lines(), PREAMBLE_LINES), 1):
                require(
                    not _holds_values(line),
                    f"{self.source} has no header: row {row} holds values, {line.strip()[:60]!r}. "
                    f"Put a line above it that names the columns, with {listed(layout.names)}",
                )
        return _Body(self, layout, row, delimiter, self._stacked(row, delimiter, header)).read()

    def _stacked(self, row: int, delimiter: str, header: Header) -> Header:
        """Where a header has several rows, the clock or the episode may be named in any of them."""
        cells, above = list(header.cells), min(row - 1, HEADER_ROWS)
        lines = list(itertools.islice(self.lines(row - 1 - above), above + 1 + HEADER_ROWS))
        for side in (lines[:above][::-1], lines[above + 1 :]):
            for other in (_names(line, delimiter) for line in side):
                if len(other) != len(cells) or any(_is_number(x) or stamp(x) for x in other):
                    break
                for place, (own, name) in enumerate(zip(cells, other, strict=True)):
                    unit = unit_key(own) in SECONDS
                    if (not own or unit) and names_role(name):
                        cells[place] = f"{name} [{unit_key(own)}]" if unit else name
        return Header(cells)

    def measurements(self, layout: Layout) -> dict[int, np.ndarray]:
        """By place, the columns that mostly hold values, but for those that only count rows.

        A value such as `3%` or `yes` is given as NaN.
        """
        row, delimiter, header = self.find_header(layout)
        rows = [cells for _, cells in _Body(self, layout, row, delimiter, header).values()]
        found = {}
        for place, cells in enumerate(zip(*rows, strict=True)):
            words = [cell.strip() for cell in cells if number(cell) is None]
            spelled = [math.nan for word in words if WORDED_VALUE.fullmatch(word)]
            values = np.array([number(cell) for cell in cells if _is_number(cell)] + spelled)
            counts = LABEL.fullmatch(header.names[place]) or header.names[place] in COUNTERS
            if len(values) and len(values) >= len(words) - len(spelled) and not counts:
                found[place] = values
        return found


class _Body:
    """The lines under a header."""

    def __init__(
        self, text: Text, layout: Layout, row: int, delimiter: str, header: Header
    ) -> None:
        self.text, self.layout, self.header = text, layout, header
        self.first, self.delimiter, self.source = row, delimiter, text.source
        first = [cells for _, cells in itertools.islice(self._records(), SAMPLE_ROWS)]
        first = [cells for cells in first if any(map(_is_number, cells))]
        self.match = layout.match(
            header, f"{self.source}, row {row}", lambda p: [r[p] for r in first if p < len(r)]
        )
        named = layout.declared(TIME).header
        require(
            not named or not layout.episodic or self.match.clock is not None,
            f"{self.source}, row {row}: no time column {named!r} among {listed(header.cells)}",
        )
        self.numbers = Numbers(self.source, delimiter)
        self.stamps: list[np.ndarray] = []
        self.stamped: bool | None = None  # whether the clock holds dates or clock times
        self.labels: dict[int, list[int]] = {place: [] for place in self.match.labels}
        self.codes: dict[str, int] = {}
        self.rows: list[np.ndarray] = []
        self.skipped: dict[str, list[int]] = {}
        self.short: list[int] = []

    def read(self) -> Table:
        block: list[list[str]] = []
        rows: list[int] = []
        for row, cells in self.values():
            block.append(cells)
            rows.append(row)
            if len(block) == BLOCK + FOOTER_LINES:
                self._add(block[:BLOCK], rows[:BLOCK])
                del block[:BLOCK], rows[:BLOCK]
        self._trim_end(block, rows)
        require(rows, f"{self.source} has no rows under its header")
        self._add(block, rows)
        return self._table()

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        row = self.first
        try:
            for line, cells in _split(self.text.lines(self.first), self.delimiter):
                if self.first + line > row + 1:
                    inside = "".join(cell for cell in cells if "\n" in cell).splitlines()[1:]
                    problem = "a quote is left open, and takes in the rows below"
                    require(not any(map(_holds_values, inside)), self._at(row + 1, problem))
                row = self.first + line
                yield row, cells
        except csv.Error as error:
            raise InputError(self._at(row + 1, str(error))) from error

    def values(self) -> Iterator[tuple[int, list[str]]]:
        """The rows that hold values, all as wide as the header."""
        width, places = len(self.header.cells), self.match.places.values()
        sample = [cells for _, cells in itertools.islice(self._records(), 500)]
        sample = [cells for cells in sample if self._has_number(cells)]
        widths = Counter(map(len, sample))
        usual = max(widths, key=lambda size: (widths[size], size), default=width)
        if sample and self.delimiter == " ":
            problem = f"{width} names for {usual} columns; put quotes round a name with spaces"
            require(usual >= width, self._at(self.first, problem))
        self.usual, probe, seen = usual, min(places), False
        quick = usual if usual > max(places) else -1
        for row, cells in self._records():
            plain = len(cells) == quick and cells[probe][:1] in NUMERIC and cells[probe] != "-"
            if not plain or cells[0][:1] == "#" or (not seen and not self._has_number(cells)):
                if not self._is_row(row, cells, seen):
                    continue
                lacking = len(cells) < usual and (len(cells) < width or not cells[-1].strip())
                self.short += [row] * lacking
            if len(cells) != width:
                extra = "".join(cells[width:]).strip()
                require(not extra, self._at(row, "more cells than the header has names"))
                cells = cells[:width] + [""] * (width - len(cells))
            seen = True
            yield row, cells

    def _has_number(self, cells: list[str]) -> bool:
        return any(_is_number(cells[p]) for p in self.match.places.values() if p < len(cells))

    def _is_row(self, row: int, cells: list[str], seen: bool) -> bool:
        """Whether a line that is out of the ordinary holds values. If not, note what it is."""
        filled = [cell.strip() for cell in cells if cell.strip()]
        if not filled:
            return False
        comment = filled[0].startswith(("#", "%", "//")) and number(filled[0]) is None
        wordy = len(cells) < self.usual and not _holds_values(";".join(cells))
        if not comment and not wordy:
            known = [cells[p] for p in self.match.places.values() if p < len(cells)]
            blank = seen and all(number(cell) is not None for cell in known)
            if self._has_number(cells) or (blank and any(map(str.isalnum, "".join(filled)))):
                return True
        names = _names(self.delimiter.join(cells).replace("\n", " "), self.delimiter)
        kind = "text"
        if self.layout.count(again := Header(names)) == len(self.layout.names):
            match = self.layout.match(again, f"{self.source}, row {row}")
            same = (match.places, match.columns) == (self.match.places, self.match.columns) and all(
                unit in ("", self.header.units[place]) for place, unit in enumerate(again.units)
            )
            require(same, self._at(row, "another header, with other columns: split the file here"))
            kind = "the header again"
        elif not seen and len(names) >= len(self.header.cells) - 1 and not comment:
            for place, name in enumerate(names[: len(self.header.cells)]):
                self.header.units[place] = self.header.units[place] or unit_key(name)
            kind = "units"
        self.skipped.setdefault(kind, []).append(row)
        return False

    def _trim_end(self, block: list[list[str]], rows: list[int]) -> None:
        """Take off totals, and a last line that the logger did not finish."""
        while len(block) > 1 and any(
            SUMMARY.fullmatch(cell.strip()) and cell != above
            for cell, above in zip(block[-1][:2], block[-2], strict=False)
        ):
            self.skipped.setdefault("a summary", []).insert(0, rows.pop())
            block.pop()
        if len(block) < 2:
            return
        filled = [place for place, cell in enumerate(block[-1]) if cell.strip()]
        last, needed = filled[-1], self.match.places.values()
        unended = self.text.data[-1:] not in b"\r\n" and last in needed
        shapes = [re.sub(r"^[^.,]*|[-+]", "", cells[last]) for cells in block[-20:]]
        lengths = set(map(len, shapes[:-1]))
        clipped = len(shapes) > 5 and len(lengths) == 1 and len(shapes[-1]) < min(lengths)
        clipped = clipped or number(block[-1][last]) is None
        ends_early = rows[-1] in self.short[-FOOTER_LINES:] and any(
            place > last
            for name, place in self.match.places.items()
            if name not in self.layout.optional
        )
        if ends_early or (unended and clipped):
            self.skipped["cut short"] = [rows.pop()]
            block.pop()

    def _add(self, block: list[list[str]], rows: list[int]) -> None:
        columns = list(zip(*block, strict=True))
        for place in self.match.places.values():
            self.numbers.add(self.header.cells[place], columns[place], rows)
        if self.match.clock is not None:
            self._add_times(self.match.clock, columns[self.match.clock], rows)
        for place, labels in self.labels.items():
            code = labels[-1] if labels else -1
            for cell in columns[place]:  # an empty cell goes on with the label above
                if cell := cell.strip():
                    code = self.codes.setdefault(cell, len(self.codes))
                labels.append(code)
        self.rows.append(np.array(rows))

    def _add_times(self, place: int, cells: tuple[str, ...], rows: list[int]) -> None:
        if self.stamped is None:
            self.stamped = 2 * sum(number(cell) is None for cell in cells[:50]) > len(cells[:50])
        if self.stamped:
            self.stamps.append(np.array([stamp(cell) for cell in cells], dtype=float))
        else:
            self.numbers.add(self.header.cells[place], cells, rows)

    def _table(self) -> Table:
        rows, values, cells = np.concatenate(self.rows), self.numbers.columns(), self.header.cells
        require(len(rows) <= MAX_ROWS, self.text.too_long)
        places = self.match.places
        table = Table(self.source, rows, {name: values[cells[p]] for name, p in places.items()})
        self.layout.convert(table, self.header, self.match)
        if (place := self.match.clock) is not None:
            times = np.concatenate(self.stamps) if self.stamped else values[cells[place]]
            table.clock = self.layout.clock(self.header, place, times, bool(self.stamped))
        table.labels = {cells[place]: np.array(codes) for place, codes in self.labels.items()}
        table.short = np.flatnonzero(np.isin(rows, self.short)).tolist()
        lines = [row for skipped in self.skipped.values() for row in skipped]
        table.resumed = np.unique(rows.searchsorted([r for r in lines if r < rows[-1]])).tolist()
        if self.first > 1:
            self.skipped = {"above the header": list(range(1, self.first))} | self.skipped
        if self.skipped:
            parts = [f"{row_list(numbers)} ({kind})" for kind, numbers in self.skipped.items()]
            table.notes.append(f"Skipped {', '.join(parts)}.")
        return table

    def _at(self, row: int, problem: str) -> str:
        return f"{self.source}, row {row}: {problem}"
