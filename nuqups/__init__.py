"""Learn controllers from very few trials."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `nuqups --help` and the numerical core stay light.
_COMMANDS = "train resume evaluate init ask tell withdraw retarget export plot write_report video"
_HOMES = {
    **dict.fromkeys(_COMMANDS.split(), "nuqups.api"),
    "load_trial": "nuqups.runs.stored",
    "load_policy": "nuqups.runs.stored",
    "load_parameters": "nuqups.runs.tuning.stored",
    "load_model": "nuqups.runs.models",
    "margins": "nuqups.runs.margins",
    "Agent": "nuqups.agents.base",
    "Trial": "nuqups.agents.base",
    "Controller": "nuqups.policies.controller",
    "Model": "nuqups.models.base",
    "Dynamics": "nuqups.models.base",
    "AutoModel": "nuqups.models.auto",
    "MechanicsModel": "nuqups.models.mechanics.model",
    "GPModel": "nuqups.models.gp",
    "Propagator": "nuqups.propagation.base",
    "Objective": "nuqups.propagation.base",
    "Distribution": "nuqups.propagation.base",
    "Lattice": "nuqups.propagation.quadrature.lattice",
    "Particles": "nuqups.propagation.particles",
    "MomentMatching": "nuqups.propagation.moments.matching",
    "failure_chance": "nuqups.propagation.failure",
    "ClosedLoop": "nuqups.closed_loop",
    "Search": "nuqups.search.improve",
    "Designer": "nuqups.search.designers.base",
    "Proposal": "nuqups.search.designers.base",
    "make_policy": "nuqups.policies.controller",
    "make_task": "nuqups.problem.task",
    "InputError": "nuqups.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nuqups' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
