"""Bringing a saved optimiser's state up to today's layout."""

import math
from typing import Any

import torch
from torch import Tensor

from gibo.adaptive.tunables import Tunables
from gibo.parameters import Parameters

STATE_VERSION = 3
State = dict[str, Any]


def migrate(state: State, parameters: Parameters, unknown: Tensor) -> State:
    """`unknown` marks the parameters that have neither bounds nor a scale."""
    if state["problem"]["version"] == 1:
        state = _to_2(state, parameters)
    if state["problem"]["version"] == 2:
        state = _to_3(state, unknown)
    return state


def _to_3(state: State, unknown: Tensor) -> State:
    """Version 2 had no log scales, constraints or shear, and one flat record for the search."""
    old, units = state["_search"], state["_units"]
    history = {
        "points": old["points"],
        "values": old["values"],
        "constraints": units.new_empty(len(old["values"]), 0),
        "count": state["evaluations"],
    }
    search = old if state["problem"]["preset"] else _adaptive_to_3(old, unknown)
    return state | {
        "problem": state["problem"] | {"version": 3},
        "_coordinates": {"units": units, "logarithmic": torch.zeros_like(units, dtype=torch.bool)},
        "_search": search | {"history": history},
        "constraint_names": [],
        "_best_constraints": [],
    }


def _adaptive_to_3(old: State, unknown: Tensor) -> State:
    def taken(*names: str) -> State:
        return {name: old[name] for name in names}

    finder = taken("probes", "base", "logged", "patience")
    if not unknown.any():  # version 2 also probed ranges that `scale` had stated
        finder |= {"probes": None, "logged": False, "patience": math.inf}
    ascent = taken("checked", "last_fit", "last_step", "last_check")
    return {
        "region": taken("lower", "upper", "center") | {"shear": None, "hyper": old["scales"]},
        "finder": finder,
        "ascent": ascent | {"last_resize": old["last_zoom"], "resizing": old["zoom"]},
        "repeats": {"due": math.inf, "noise_free": False},
        "newton": {"active": False, "to_beat": -math.inf, "owed": 0, "trial": None},
        "improvement": {"owed": 0, "trial": None, "debt": 0.0, "radius": Tunables.first_radius},
    }


def _to_2(state: State, parameters: Parameters) -> State:
    problem = state["problem"]
    units = torch.ones_like(parameters.start) if problem["preset"] else _units_in_1(parameters)
    lower, upper = ((x - parameters.start) / units for x in (parameters.lower, parameters.upper))
    finder = {"probes": None, "base": 0 * units, "logged": False}
    search = state["_search"] | {"lower": lower, "upper": upper} | finder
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
