"""When the model-based agent turns to dynamic programming, and what it keeps of it."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.policies.base import Policy
from nuqups.search.conditioning import conditioned
from nuqups.search.scales import is_wide
from nuqups.search.tabulation import Tabulation, suits_table

Found = tuple[Policy, Tensor]
Improve = Callable[[float], tuple[Tensor, Tensor]]  # the usual search, at a share of its effort

LEAD, HOME = 0.1, 0.5  # a table so far ahead of a regulator, with so many particles at the goal,
RIVALS = 0.2  # leaves the usual search this share of its effort
SURE = 0.9  # and none, with this many
MAX_WAY_BACK = 4  # states


def improve_with_table(
    loop: ClosedLoop, seen: Tensor, effort: float, improve: Improve, rng: np.random.Generator
) -> list[Found]:
    """What to recommend and what to try next: a table, if it beats the usual search."""
    tables = None
    if suits_table(loop) and is_wide(loop, seen):
        tables = Tabulation.prepare(conditioned(loop, seen), seen, effort, rng)
    if tables is None:
        return [(loop.policy, parameters) for parameters in improve(1.0)]
    table, holding = tables.for_every_start(), tables.score(loop.policy, tables.holders[0])
    ahead = table.home >= HOME and table.score > holding + LEAD * abs(holding)
    if ahead and table.home >= SURE:
        return [(table.policy, table.parameters)] * 2
    best, optimistic = improve(RIVALS if ahead and loop.size > 2 else 1.0)
    if table.score > tables.score(loop.policy, best):
        return [(table.policy, table.parameters)] * 2
    return [(loop.policy, best), (loop.policy, optimistic)]


def with_way_back(
    loop: ClosedLoop, parameters: Tensor, seen: Tensor, effort: float, rng: np.random.Generator
) -> Found | None:
    """A policy for one manoeuvre, with a table for wherever a knock may send the system."""
    if not suits_table(loop) or loop.size > MAX_WAY_BACK or is_wide(loop, seen):
        return None
    tables = Tabulation.prepare(conditioned(loop, seen), seen, effort, rng)
    found = tables.way_back(parameters) if tables and not tables.starts_at_goal else None
    return found and (found.policy, found.parameters)
