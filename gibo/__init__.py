"""Gradient-information Bayesian optimisation (GIBO), on BoTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gibo.loop import Result, Retry, Stopped, maximize, minimize
from gibo.optimizer import GIBO, Observation
from gibo.paper import Paper

if TYPE_CHECKING:
    from gibo.acquisition import GradientInformation
    from gibo.posterior import gradient_posterior

# These import BoTorch, which is slow to load and which the optimiser does not need.
_ON_DEMAND = {"GradientInformation": "gibo.acquisition", "gradient_posterior": "gibo.posterior"}

__all__ = [
    "GIBO",
    "GradientInformation",
    "Observation",
    "Paper",
    "Result",
    "Retry",
    "Stopped",
    "gradient_posterior",
    "maximize",
    "minimize",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'gibo' has no attribute {name!r}")
    return getattr(import_module(_ON_DEMAND[name]), name)
