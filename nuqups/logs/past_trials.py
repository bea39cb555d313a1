"""A table with a row for each past trial: its parameters, and its return unless it failed."""

from collections.abc import Mapping, Sequence

import numpy as np

from nuqups.errors import InputError
from nuqups.logs.headers import Layout
from nuqups.logs.table import Table, lacks_cell, row_list
from nuqups.logs.text import Text
from nuqups.policies.base import Policy
from nuqups.problem.columns import RETURN, Column


def parameter_names(policy: Policy) -> list[str]:
    """A column name for each entry of the parameter vector."""
    return [
        f"{part}_{row}_{column}"
        for part, shape in policy.shapes.items()
        for row, column in np.ndindex(shape)
    ]


def lists_trials(text: Text, policy: Policy) -> bool:
    layout = Layout(parameter_names(policy), episodic=False)
    return layout.count(text.find_header(layout)[2]) > 0


def trial_table(
    text: Text, names: Sequence[str], columns: Mapping[str, Column], extra: Sequence[str] = ()
) -> Table:
    """Every parameter needs a number. The return and the `extra` columns may be empty."""
    table = text.table(Layout([*names, RETURN, *extra], columns, episodic=False))
    for index in table.short[:1]:
        raise lacks_cell(table.source, table.rows[index])
    for index, column in np.argwhere(np.isnan(table.stacked(names)))[:1]:
        raise table.lacks_number(names[column], index)
    if (failed := np.isnan(table.columns[RETURN])).any():
        table.notes.append(f"Counted {row_list(table.rows[failed])} as failed, with no return.")
    return table


def read_trials(text: Text, policy: Policy, columns: Mapping[str, Column]) -> Table:
    names = parameter_names(policy)
    table = trial_table(text, names, columns)
    for index, column in np.argwhere(table.stacked(names)[:, -policy.inputs :] <= 0)[:1]:
        place = table.at(names[column - policy.inputs], index)
        raise InputError(f"{place}: a scale must be positive")
    return table
