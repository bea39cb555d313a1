"""Stretches and neighbourhoods in a row of booleans."""

import numpy as np


def runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """The first place and the end of each stretch in which `mask` holds."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def near(mask: np.ndarray, before: int, after: int) -> np.ndarray:
    """Whether `mask` holds within so many places before or after each place."""
    sums = np.concatenate([[0], np.cumsum(mask)])
    places = np.arange(len(mask))
    return sums[(places + after + 1).clip(max=len(mask))] > sums[(places - before).clip(0)]
