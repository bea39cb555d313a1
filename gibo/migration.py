"""Bringing a saved optimiser's state up to today's layout."""

from typing import Any

import torch
from torch import Tensor

from gibo.parameters import Parameters

STATE_VERSION = 2


def migrate(state: dict[str, Any], parameters: Parameters) -> dict[str, Any]:
    if (problem := state.get("problem", {})).get("version") != 1:
        return state
    units = torch.ones_like(parameters.start) if problem["preset"] else _units_in_1(parameters)
    lower, upper = ((x - parameters.start) / units for x in (parameters.lower, parameters.upper))
    scouting = {"probes": None, "base": 0 * units, "logged": False}
    search = state["_search"] | {"lower": lower, "upper": upper} | scouting
    return state | {"problem": problem | {"version": 2}, "_units": units, "_search": search}


def _units_in_1(parameters: Parameters) -> Tensor:
    """Version 1 did not save the units of its points, which followed from the problem."""
    widths = parameters.upper - parameters.lower
    guess, informative = torch.full_like(widths, 0.5), widths.isinf() & (parameters.start != 0)
    if informative.any():
        logs = (2 * parameters.start[informative].abs()).log()
        trust = (1 - 1.5**2 / logs.var(correction=0)).clamp_min(0)
        guess[:] = logs.mean().exp()
        guess[informative] = logs.mean().lerp(logs, trust).exp()
    return widths.where(widths.isfinite(), guess)
