"""Which of a log's columns hold the task's names, the time and the episode, and in what units."""

import difflib
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nuqups.errors import InputError, require
from nuqups.logs.cells import number, stamp
from nuqups.logs.table import Clock, Table
from nuqups.problem.columns import (
    EPISODE,
    RADIANS,
    SECONDS,
    SETPOINT,
    TIME,
    UNITS,
    Column,
    unit_key,
)

BRACKETED = re.compile(r"(.*?\S)\s*[\[({]([^\[\](){}]*[^\[\](){}\d][^\[\](){}]*)[\])}]")
SEPARATOR = re.compile(r"\s+in\s+|[\s_/,]+|(?<=[a-z])(?=[A-Z])")
# In order of preference, as `_key` spells them.
TIME_NAMES = "time elapsedtime timeelapsed reltime simtime timestamp datetime stamp"
DOUBTFUL_TIME_NAMES = "t elapsed ts clock uptime runtime seconds secs sec millis ms micros us"
TIME_WORD = re.compile(r"time|stamp|clock|elapsed|zeit|^t[\W_]", re.IGNORECASE)
LABEL = re.compile(r"(episode|trial|run|experiment|rollout)(id|idx|index|no|nr|num|number)?")

SAMPLE_ROWS = 200
Sample = Callable[[int], Sequence[object]]  # the first cells of the column at a place


def _key(text: str) -> str:
    return re.sub(r"[\s_.#%\[\](){}-]", "", unicodedata.normalize("NFKC", text).casefold())


def names_role(header: str) -> bool:
    """Whether it could be a clock's or an episode's. A title, such as `Run time: long`, is not."""
    name = _key(split_unit(header)[0])
    worded = TIME_WORD.search(header) and len(header.split()) < 3 and ":" not in header
    return bool(worded or name == "t" or LABEL.fullmatch(name))


def setpoint_of(state: str) -> str:
    return f"{state} {SETPOINT}"


def split_unit(header: str) -> tuple[str, str]:
    """The name and unit of `err [rad]`, `time(ms)` or `speed_rpm`."""
    if found := BRACKETED.fullmatch(header):
        return found[1], unit_key(found[2])
    for cut in SEPARATOR.finditer(header, 1):
        name, unit = header[: cut.start()], unit_key(header[cut.end() :])
        # One letter is as likely a subscript: `x_m` for measured, `x_s` for the set-point.
        plain = "in" in cut[0] or "time" in _key(name) or _key(name) in ("t", "stamp", "elapsed")
        if unit in UNITS and (len(unit) > 1 or plain):
            return name, unit
    return header, ""


class Header:
    """Case, punctuation and a unit count only where they tell two columns apart."""

    def __init__(self, cells: Sequence[str]) -> None:
        self.cells = list(cells)
        self.names = [_key(split_unit(cell)[0]) for cell in cells]
        self.units = [split_unit(cell)[1] for cell in cells]
        self._places: dict[tuple[int, str], list[int]] = defaultdict(list)
        for place, (cell, name) in enumerate(zip(cells, self.names, strict=True)):
            for spelling in enumerate((cell, cell.casefold(), _key(cell), name)):
                self._places[spelling].append(place)

    def unit(self, place: int) -> str:
        """A header such as `millis` or `rpm` is its own unit."""
        cell = self.cells[place]
        return self.units[place] or (unit_key(cell) if len(cell) > 1 else "")

    def find(self, name: str) -> list[int]:
        spellings = enumerate((name, name.casefold(), _key(name), _key(name)))
        return next((self._places[s] for s in spellings if s[1] and s in self._places), [])


@dataclass(frozen=True)
class Match:
    places: dict[str, int]
    columns: dict[str, Column]  # what was declared of those places
    clock: int | None
    labels: list[int]


@dataclass(frozen=True)
class Layout:
    """What a log must hold."""

    names: Sequence[str]
    columns: Mapping[str, Column] = field(default_factory=dict)
    time: str | bool | None = None  # as `task.time`
    angular: Collection[str] = ()  # in radians, so a header's own unit converts them
    optional: Collection[str] = ()  # the last row may stop before these
    episodic: bool = True  # false for a table of trials, which has no time and no episodes
    commanded: Sequence[str] = ()  # states whose set-points it may hold too

    def declared(self, role: str) -> Column:
        """The time's or the episode's column."""
        column = Column() if role in self.names else self.columns.get(role, Column())
        if role == TIME and unit_key(column.header or "") in SECONDS:
            column = replace(column, header=None, unit=column.unit or column.header)
        if role == TIME and isinstance(self.time, str):
            column = replace(column, header=self.time)
        return column

    def find(self, header: Header, name: str) -> tuple[list[int], Column]:
        column, own = self.columns.get(name, Column()), header.find(name)
        if column.header is None:
            return own, column
        if column == Column(column.header) and unit_key(column.header) in UNITS and own:
            return own, Column(unit=column.header)
        if found := header.find(column.header):
            return found, column
        bare, unit = split_unit(column.header)
        if unit and (found := [p for p in header.find(bare) if not header.units[p]]):
            converts = name in self.angular and unit in RADIANS
            return found, replace(column, unit=column.unit or (unit if converts else None))
        return own, Column()  # another logger's file, in the task's own names and units

    def count(self, header: Header) -> int:
        return sum(bool(self.find(header, name)[0]) for name in self.names)

    def match(self, header: Header, where: str, sample: Sample = lambda place: ()) -> Match:
        places, columns = {}, {}
        for name in self.names:
            found, columns[name] = self.find(header, name)
            if not found:
                raise self.missing(header, name, where)
            if len(found) > 1:
                raise InputError(
                    f"{where}: column {name!r} appears twice, as "
                    f"{listed([header.cells[place] for place in found])}"
                )
            places[name] = found[0]
        for state in self.commanded:
            if found := [p for p in self._setpoint(header, state) if p not in places.values()]:
                # It is in its state's units.
                own = replace(columns.get(state, Column()), header=None)
                places[setpoint_of(state)], columns[setpoint_of(state)] = found[0], own
        taken = set(places.values())
        require(len(taken) == len(places), f"{where}: two of the task's names share one column")
        if not self.episodic:
            return Match(places, columns, None, [])
        free = [place for place in range(len(header.cells)) if place not in taken]
        labels = [place for place in free if LABEL.fullmatch(header.names[place])]
        labels = header.find(self.declared(EPISODE).header or "")[:1] or labels
        return Match(places, columns, self._clock(header, free, sample), labels)

    def _setpoint(self, header: Header, state: str) -> list[int]:
        lone = [self.declared(SETPOINT).header or "", SETPOINT] * (len(self.commanded) == 1)
        names = [setpoint_of(state), f"{SETPOINT} {state}", *lone]
        return [place for name in names if name for place in header.find(name)]

    def _clock(self, header: Header, free: list[int], sample: Sample) -> int | None:
        if self.time is False:
            return None
        named = self.declared(TIME).header
        if named and (found := header.find(named) or header.find(split_unit(named)[0])):
            return found[0]
        known = []
        for name in f"{TIME_NAMES} {DOUBTFUL_TIME_NAMES}".split():
            found = [place for place in free if header.names[place] == name]
            known += sorted(found, key=lambda place: not header.cells[place].islower())
        # Any other column must show that it is a clock: by a word of its name, or by its stamps.
        worded = [p for p in free if TIME_WORD.search(header.cells[p]) or header.unit(p) in SECONDS]
        stamped = [p for p in free if any(":" in str(cell) for cell in sample(p)[:1])]
        for place in (*known, *worded, *stamped):
            if place in known[:1] and header.names[place] in TIME_NAMES.split():
                return place
            if _advances(sample(place)):
                return place
        return next(iter(known), None)

    def missing(self, header: Header, name: str, where: str) -> InputError:
        wanted = self.columns.get(name, Column()).header or name
        wanted = name if unit_key(wanted) in UNITS else wanted
        taken = {place for other in self.names for place in self.find(header, other)[0]}
        free = [cell for place, cell in enumerate(header.cells) if place not in taken and cell]
        close = difflib.get_close_matches(wanted, free, n=1)
        hint = f" Is it {close[0]!r}?" if close else ""
        if any("\ufffd" in cell for cell in free):
            hint = " It holds bytes that are not UTF-8 text, shown as \ufffd: delete them."
        return InputError(
            f"{where}: the header has no column {wanted!r}.{hint} It has {listed(header.cells)}. "
            f"To map a name to another header, set task.columns: {{{name}: HEADER}}"
        )

    def convert(self, table: Table, header: Header, match: Match) -> None:
        """Bring the table's columns into the task's units, and note what that took."""
        for name, place in match.places.items():
            column, cell = match.columns[name], header.cells[place]
            stated = header.unit(place)
            unit = _agreed(column, stated, f"{table.source}, column {cell!r}", name)
            if unit is None and column.scale is None and name in self.angular and stated in RADIANS:
                unit = stated
            factor = UNITS.get(unit or "", 1.0) * (column.scale or 1.0)
            values = table.columns[name] * factor + column.offset
            table.columns[name] = np.append(values, [math.nan] * column.late)[column.late :]
            table.headers[name] = cell
            if unit or column.scale or stated in UNITS:
                table.units[name] = "" if unit or column.scale else stated
            if factor != 1 or column.offset:
                added = f" {column.offset:+g}" if column.offset else ""
                table.notes.append(
                    f"{name} is {cell!r} × {factor:.6g}{added}; the policy works in these units."
                )
            elif _key(cell) != _key(name):
                table.notes.append(f"{name} is {cell!r}.")

    def clock(self, header: Header, place: int, times: np.ndarray, stamps: bool) -> Clock:
        """Stamps, which are dates or clock times, are in seconds already."""
        column, cell = self.declared(TIME), header.cells[place]
        stated = header.unit(place)
        named = bool(column.header and place in header.find(column.header))
        certain = stamps or named or header.names[place] in TIME_NAMES.split() or stated in SECONDS
        if stamps:
            return Clock(cell, times, True, certain)
        if column.header and not named:
            column = Column(unit=split_unit(column.header)[1] or None)
        unit = _agreed(column, stated, f"column {cell!r}", TIME) or stated
        factor = column.scale or 1.0
        factor *= SECONDS.get(unit, 1.0) if column.unit or not column.scale else 1.0
        return Clock(cell, times * factor, unit in SECONDS or bool(column.scale), certain)


def _advances(cells: Sequence[object]) -> bool:
    """Whether a column's first cells rise as a clock's do, which may be coarse or restart."""
    read = [(number(text), text) for text in map(str, cells)]
    steps = np.diff(np.array([stamp(text) if x is None else x for x, text in read], dtype=float))
    return bool((steps > 0).sum() > 4 * (steps < 0).sum())


def _agreed(column: Column, stated: str, where: str, name: str) -> str | None:
    """The declared unit, unless the log states another."""
    if column.unit is None:
        return None
    unit = unit_key(column.unit)
    require(
        UNITS.get(stated) in (None, UNITS.get(unit)),
        f"{where} is in {stated}, but task.columns.{name} says {column.unit}",
    )
    return unit


def listed(cells: Sequence[str], most: int = 12) -> str:
    shown = [repr(cell[:24]) for cell in cells if cell]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")
