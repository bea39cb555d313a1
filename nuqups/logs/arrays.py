"""A table from an NPZ file, or from arrays by name."""

import io
import math
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nuqups.errors import InputError, require
from nuqups.logs.cells import stamp
from nuqups.logs.headers import SAMPLE_ROWS, Header, Layout, listed
from nuqups.logs.table import MAX_BYTES, MAX_ROWS, Clock, Table
from nuqups.logs.text import read_bytes


def read_npz(path: Path) -> dict[str, np.ndarray]:
    data = read_bytes(path)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        require(unpacked <= MAX_BYTES, f"it unpacks to more than the limit of {MAX_BYTES} bytes")
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise InputError(f"cannot read {path} as an NPZ file: {error}") from error


def from_arrays(source: str, arrays: Mapping[str, Any], layout: Layout) -> Table:
    """From `observations` and `actions` in the task's units, or from an array for each name."""
    given = {str(key): value for key, value in arrays.items()}
    blocks = {key.casefold(): value for key, value in given.items()}
    blocks.setdefault("observations", blocks.get("states"))
    observed = [name for name in layout.names if name not in layout.optional]
    acted = [name for name in layout.names if name in layout.optional]
    for group, names in ("observations", observed), ("actions", acted):
        if blocks.get(group) is not None:
            given |= _unstacked(source, group, names, blocks[group])
            others = {name: column for name, column in layout.columns.items() if name not in names}
            layout = replace(layout, columns=others)
        header = Header(list(given))
        for name in names:
            problem = f"no array {group!r} or {name!r} among {listed(header.cells)}"
            require(layout.find(header, name)[0], f"{source}: {problem}")
    values = list(given.values())
    match = layout.match(header, source, lambda place: _first_cells(values[place]))
    columns = {name: _vector(source, name, values[place]) for name, place in match.places.items()}
    rows = len(columns[observed[0]])
    require(0 < rows <= MAX_ROWS, f"{source} has {rows} rows, and needs 2 to {MAX_ROWS}")
    table = Table(source, np.arange(1, rows + 1), columns)
    ends = np.array([rows - 1])
    for place in match.labels:
        if (labels := _along(source, header.cells[place], values[place], rows)) is not None:
            codes = np.unique(labels.astype(str), return_inverse=True)[1]
            table.labels[header.cells[place]] = np.append(codes, codes[-1])[:rows]
            ends = np.union1d(ends, np.flatnonzero(np.diff(codes)))
    for name, column in columns.items():
        if name in layout.optional and len(column) != rows:  # a last row needs no action
            gaps = ends if len(column) == rows - len(ends) else ends[-1:]
            problem = f"{rows} observations need {rows - 1} actions, not {len(column)}"
            require(len(column) == rows - len(gaps), f"{source}: {problem}")
            columns[name] = np.insert(column, gaps - np.arange(len(gaps)), math.nan)
        require(
            len(columns[name]) == rows, f"{source}: {name!r} needs {rows} rows, like the others"
        )
    layout.convert(table, header, match)
    if match.clock is not None:
        times = _along(source, header.cells[match.clock], values[match.clock], rows)
        if times is not None:
            table.clock = layout.clock(header, match.clock, *_seconds(times, rows))
    elif np.ndim(step := blocks.get("dt", [])) == 0 and layout.time is not False:
        table.clock = Clock("dt", np.arange(rows) * _vector(source, "dt", [step]), True, True)
    return table


def _first_cells(values: Any) -> list[object]:
    return list(islice(values, SAMPLE_ROWS)) if np.iterable(values) else []


def _numbers(source: str, name: str, values: Any) -> np.ndarray:
    try:
        numbers = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{source}: {name!r} is not a table of numbers: {error}") from error
    return np.where(np.isinf(numbers), math.nan, numbers)


def _unstacked(source: str, group: str, names: Sequence[str], block: Any) -> dict[str, np.ndarray]:
    values = _numbers(source, group, block)
    values = values[:, None] if values.ndim == 1 else values
    require(
        values.ndim == 2 and values.shape[1] == len(names),
        f"{source}: {group} must have a column for each of {list(names)}, not {values.shape}",
    )
    return dict(zip(names, values.T, strict=True))


def _vector(source: str, name: str, values: Any) -> np.ndarray:
    return _unstacked(source, name, [name], values)[name]


def _along(source: str, name: str, values: Any, rows: int) -> np.ndarray | None:
    """A value for each row or each step; None for a lone value, which says nothing of rows."""
    array = np.ravel(values)
    if len(array) < 2:
        return None
    require(rows - len(array) in (0, 1), f"{source}: {name!r} has {len(array)} of {rows} rows")
    return array


def _seconds(times: np.ndarray, rows: int) -> tuple[np.ndarray, bool]:
    """The times of all rows, and whether they were dates or durations."""
    stamps = times.dtype.kind not in "fiu"
    if times.dtype.kind in "mM":
        times = (times - times[0]) / np.timedelta64(1, "s")
    elif stamps:
        times = np.array([stamp(str(time)) for time in times], dtype=float)
    times = times.astype(float)
    return np.append(times, 2 * times[-1] - times[-2])[:rows], stamps
