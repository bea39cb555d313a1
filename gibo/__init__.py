"""Gradient-information Bayesian optimisation (GIBO), on BoTorch."""

from gibo.acquisition import GradientInformation
from gibo.adaptive.tunables import Tunables
from gibo.loop import Result, Retry, Stopped, maximize, minimize
from gibo.models.posterior import gradient_posterior
from gibo.optimizer import GIBO, Observation
from gibo.paper import Paper
from gibo.scipy_adapter import scipy_method

__all__ = [
    "GIBO",
    "GradientInformation",
    "Observation",
    "Paper",
    "Result",
    "Retry",
    "Stopped",
    "Tunables",
    "gradient_posterior",
    "maximize",
    "minimize",
    "scipy_method",
]
