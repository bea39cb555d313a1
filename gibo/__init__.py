"""Gradient-information Bayesian optimisation (GIBO), on BoTorch."""

from gibo.acquisition import GradientInformation
from gibo.loop import Result, Retry, Stopped, maximize, minimize
from gibo.optimizer import GIBO, Observation
from gibo.paper import Paper
from gibo.posterior import gradient_posterior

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
