"""Episodes from the files and arrays that a rig produces."""

import hashlib
import itertools
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nuqups.errors import InputError, require
from nuqups.policies.families import Policy
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task
from nuqups.runs.journal import Origin
from nuqups.runs.tables import MAX_BYTES, MAX_ROWS, Table, read_table, require_small

ACTION_SLACK = 0.05  # of the range: a measured action may overshoot its limit by this much
EPISODE_COLUMN, RETURN_COLUMN = "episode", "return"

Told = tuple[Episode, Origin]
Log = str | Path | Mapping[str, Any]


def read_episodes(log: Log, task: Task) -> list[Told]:
    """A return is NaN where the task has no reward to compute it from."""
    space = task.space
    names = [*space.observations, *space.actions]
    if isinstance(log, Mapping):
        table = _from_arrays(Path("the arrays"), log, task)
    elif Path(log).suffix.lower() == ".npz":
        table = _from_arrays(Path(log), _read_npz(Path(log)), task)
    else:
        table = read_table(Path(log), names, [] if EPISODE_COLUMN in names else [EPISODE_COLUMN])
    labels = np.zeros(1) if EPISODE_COLUMN in names else table.columns.get(EPISODE_COLUMN, [0])
    edges = [0, *(np.flatnonzero(np.diff(labels)) + 1), len(table.rows)]
    return [_episode(table, start, stop, task) for start, stop in itertools.pairwise(edges)]


def _episode(table: Table, start: int, stop: int, task: Task) -> Told:
    space = task.space
    require(stop - start > 1, f"{table.path}, row {table.rows[start]}: an episode needs two rows")
    observations = table.numbers(space.observations, slice(start, stop))
    actions = table.numbers(space.actions, slice(start, stop - 1))  # the last has no outcome
    applied = actions.clip(space.low, space.high)
    slack = 2 * ACTION_SLACK * np.array(space.action_radius)
    for row, column in np.argwhere(np.abs(actions - applied) > slack)[:1]:
        raise InputError(
            f"{table.at(space.actions[column], start + row)}: {actions[row, column]:g} is far "
            f"outside the limits [{space.low[column]:g}, {space.high[column]:g}]"
        )
    total = math.nan if task.reward is None else task_return(task, observations[1:], applied)
    episode = Episode(total, len(applied) * task.action_repeat, observations, applied)
    return episode, Origin(table.path.name, digest(observations, applied))


def task_return(task: Task, observations: np.ndarray, actions: np.ndarray) -> float:
    return float(task_rewards(task, observations, actions).sum())


@torch.no_grad()
def task_rewards(task: Task, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """By the task's own reward, from actions and the observations that they led to."""
    assert task.reward is not None
    states = torch.tensor(task.space.state(observations), device="cpu")
    return task.reward(states, torch.tensor(actions, device="cpu")).numpy()


def digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join((array + 0.0).tobytes() for array in arrays)).hexdigest()


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    require_small(path)
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        require(unpacked <= MAX_BYTES, f"it unpacks to more than the limit of {MAX_BYTES} bytes")
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise InputError(f"cannot read {path} as an NPZ file: {error}") from error


def _from_arrays(path: Path, arrays: Mapping[str, Any], task: Task) -> Table:
    """From `observations` and `actions`, or from one array for each name."""
    space, given = task.space, {str(key).casefold(): value for key, value in arrays.items()}
    given.setdefault("observations", given.get("states"))
    columns: dict[str, np.ndarray] = {}
    for group, names in ("observations", space.observations), ("actions", space.actions):
        block = given.get(group)
        if block is None:
            for name in names:
                require(name.casefold() in given, f"{path}: no array {group!r} or {name!r}")
            block = [arrays.get(name, given[name.casefold()]) for name in names]
        try:
            values = np.asarray(block, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}: the {group} are not a table of numbers: {error}") from error
        values = values.T if given.get(group) is None else values
        values = values[:, None] if values.ndim == 1 else values
        require(
            values.ndim == 2 and values.shape[1] == len(names),
            f"{path}: {group} must have a column for each of {list(names)}, not {values.shape}",
        )
        columns |= dict(zip(names, values.T, strict=True))
    rows, acted = len(columns[space.observations[0]]), len(columns[space.actions[0]])
    require(0 < rows <= MAX_ROWS, f"{path} has {rows} rows, and needs 2 to {MAX_ROWS}")
    require(
        rows - acted in (0, 1), f"{path}: {rows} observations need {rows - 1} actions, not {acted}"
    )
    return Table(path, columns, np.arange(1, rows + 1))


def parameter_names(policy: Policy) -> list[str]:
    """A column name for each entry of the parameter vector."""
    return [
        f"{part}_{row}_{column}"
        for part, shape in policy.shapes.items()
        for row, column in np.ndindex(shape)
    ]


def read_trials(path: Path, policy: Policy) -> list[Told]:
    """A row for each past trial: its parameters and its return, left empty if it failed."""
    names = parameter_names(policy)
    table = read_table(path, [*names, RETURN_COLUMN])
    told = []
    for index, (parameters, value) in enumerate(
        zip(table.numbers(names), table.columns[RETURN_COLUMN].tolist(), strict=True)
    ):
        for name, scale in zip(names[-policy.inputs :], parameters[-policy.inputs :], strict=True):
            require(scale > 0, f"{table.at(name, index)}: a scale must be positive")
        episode = (
            Episode(value, 0) if math.isfinite(value) else Episode(0.0, 0, failure="no return")
        )
        source = f"{path.name}, row {table.rows[index]}"
        mark = digest(parameters, np.array(episode.total_reward))
        told.append((episode, Origin(source, mark, parameters.tolist())))
    return told
