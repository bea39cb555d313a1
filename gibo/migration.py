"""Bringing a saved optimiser's state up to today's layout."""

import math
from typing import Any

import torch
from torch import Tensor

from gibo.parameters import Parameters

STATE_VERSION = 4
State = dict[str, Any]


def migrate(state: State, parameters: Parameters) -> State:
    if state["problem"]["version"] == 1:
        state = _to_2(state, parameters)
    if state["problem"]["version"] == 2:
        state = _to_3(state)
    if state["problem"]["version"] == 3:
        search = state["_search"] if state["problem"]["preset"] else _search_to_4(state["_search"])
        state = state | {"problem": state["problem"] | {"version": 4}, "_search": search}
    return state


def _search_to_4(old: State) -> State:
    """Version 3 took the GP's lengthscales for the region's radii, and sheared after scaling."""
    region, count, gains = old["region"], old["history"]["count"], old["improvement"]
    fitted, center, shear = region["hyper"]["fitted"], region["center"], region["shear"]
    lengths, noise = fitted[3:].exp(), float((fitted[2] - fitted[1]).exp())
    shear = None if shear is None else shear * lengths / lengths[:, None]
    ascent = {name: old["ascent"][name] for name in ("last_check", "last_step")}
    never = dict.fromkeys(("height", "foot", "record"), -math.inf)
    visited, trial = 0 * center[None], gains["trial"] and gains["trial"]["point"]
    return {
        "history": old["history"],
        "repeats": old["repeats"],
        "region": region | {"lengths": lengths, "shear": shear},
        "modeller": {
            "length": 1.0,
            "noise": 1e-6 if old["repeats"]["noise_free"] else noise,
            "knee": 1e9,
            "last_fit": count // 2,
            "debt": gains["debt"],
        },
        "ascent": ascent
        | {
            "success": 0.1,
            "owed": False,
            "checked": False,
            "anchor": center,
            "sent": center,
            "anchor_value": -math.inf,
        },
        "improvement": gains | {"trial": trial},
        "restarts": never
        | {"visited": visited, "stale": visited[:0], "summit": center, "stalled": 0.0},
    }


def _to_3(state: State) -> State:
    """Version 2 had no log scales, constraints or shear, and one flat record for the search."""
    old, units = state["_search"], state["_units"]
    history = {
        "points": old["points"],
        "values": old["values"],
        "constraints": units.new_empty(len(old["values"]), 0),
        "count": state["evaluations"],
    }
    search = old if state["problem"]["preset"] else _search_to_3(old)
    return state | {
        "problem": state["problem"] | {"version": 3},
        "_coordinates": {"units": units, "logarithmic": torch.zeros_like(units, dtype=torch.bool)},
        "_search": search | {"history": history},
        "constraint_names": [],
        "_best_constraints": [],
    }


def _search_to_3(old: State) -> State:
    """Only what version 4 reads."""
    region = {name: old[name] for name in ("lower", "upper", "center")}
    return {
        "region": region | {"shear": None, "hyper": old["scales"]},
        "ascent": old,
        "repeats": {"due": math.inf, "noise_free": False},
        "improvement": {"trial": None, "debt": 0.0, "radius": 0.36},
    }


def _to_2(state: State, parameters: Parameters) -> State:
    problem = state["problem"]
    units = torch.ones_like(parameters.start) if problem["preset"] else _units_in_1(parameters)
    lower, upper = ((x - parameters.start) / units for x in (parameters.lower, parameters.upper))
    search = state["_search"] | {"lower": lower, "upper": upper}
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
