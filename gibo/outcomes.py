"""The constraints that come with a result."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gibo.checks import as_float64, require


def read_constraints(given: Any, known: list[str], failed: Tensor) -> tuple[list[str], Tensor]:
    """Their names, which the first result to have any fixes, and a row for each result.

    `given` is {name: a value for each result}, or one such mapping for each result.
    """
    n = len(failed)
    if isinstance(given, Sequence) and all(
        row is None or isinstance(row, Mapping) for row in given
    ):
        require(len(given) == n, f"got {n} values but {len(given)} sets of constraints")
        rows = [row or {} for row in given]
    else:
        form = f"constraints must be {{name: value}}, not {given!r}"
        require(given is None or isinstance(given, Mapping), form)
        columns = {
            k: as_float64(v, f"constraint {k!r}").flatten() for k, v in (given or {}).items()
        }
        for name, column in columns.items():
            require(len(column) == n, f"got {n} values but {len(column)} of constraint {name!r}")
            _require_number(name, given[name])
        rows = [{name: column[i] for name, column in columns.items()} for i in range(n)]
    names = known or list(dict.fromkeys(name for row in rows for name in row))
    table = torch.full((n, len(names)), math.nan, dtype=torch.float64)
    for i, row in enumerate(rows):
        complete = set(row) == set(names) or (failed[i] and set(row) <= set(names))
        require(complete, f"expected the constraints {names}, got {list(row)}")
        for name, value in row.items():
            _require_number(name, value)
            number = as_float64(value, f"constraint {name!r}")
            require(number.numel() == 1, f"constraint {name!r} must be one number, not {value!r}")
            table[i, names.index(name)] = number.item()
    return names, table


def _require_number(name: Any, value: Any) -> None:
    require(isinstance(name, str), f"a constraint's name must be text, not {name!r}")
    truth = isinstance(value, bool) or "bool" in str(getattr(value, "dtype", ""))
    require(not truth, f"constraint {name!r} must be a number, of which at most 0 is allowed")
