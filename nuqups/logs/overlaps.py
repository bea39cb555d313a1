"""The steps that a log shares with earlier ones, as when a file is told again after it grew."""

from collections.abc import Sequence

import numpy as np

from nuqups.logs.episodes import Piece

HEAD = 8  # rows by which one log is looked for in another
MENDED = 0.02  # of the shared rows may differ, since more rows can change a repair


def without_known(pieces: Sequence[Piece], known: Sequence[np.ndarray]) -> list[Piece]:
    """`known` holds earlier episodes' rows: each an observation, and the action after it.

    A file grows at its end, so the pieces after the first that has something new are all new.
    """
    for index, piece in enumerate(pieces):
        old = _known_steps(np.hstack([piece.recorded[:-1], piece.actions]), known)
        if not old.any():
            return list(pieces[index:])
        spans = np.flatnonzero(np.diff(~old, prepend=False, append=False)).reshape(-1, 2)
        rest = [piece.part(slice(a, b + 1), False) for a, b in spans]
        if rest:
            return [*rest, *pieces[index + 1 :]]
    return []


def _known_steps(rows: np.ndarray, known: Sequence[np.ndarray]) -> np.ndarray:
    old, end = np.zeros(len(rows), bool), 0
    for earlier in known:
        # Where its first row may stand among ours; before them, if ours begin inside it.
        places = [0, end, *_places(earlier, rows), *(-place for place in _places(rows, earlier))]
        for place in places:
            first, last = max(place, 0), min(place + len(earlier), len(rows))
            if last > first and _same(rows[first:last], earlier[first - place : last - place]):
                old[first:last], end = True, last
                break
    return old


def _places(inner: np.ndarray, outer: np.ndarray) -> list[int]:
    """The first place in `outer` with the first rows of `inner`, if those are told apart."""
    head = inner[:HEAD]
    if len(np.unique(head, axis=0)) <= max(1, len(head) // 2):
        return []
    places = np.arange(len(outer) - len(head) + 1)
    for row, values in enumerate(head):
        places = places[_close(outer[places + row], values)]
    return places[:1].tolist()


def _close(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.isclose(rows, others, rtol=1e-9, atol=0).all(-1)


def _same(rows: np.ndarray, others: np.ndarray) -> bool:
    """Rows at rest agree by chance, so only those that differ from each other excuse a repair."""
    close = _close(rows, others)
    distinct = len(np.unique(rows[close], axis=0))
    spare = 1 + MENDED * distinct if distinct >= HEAD else 0
    return (~close).sum() <= spare
