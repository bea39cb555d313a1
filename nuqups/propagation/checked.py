"""A second opinion from particles, for predictions that can be far off with no sign of it."""

import logging

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import standard_error
from nuqups.propagation.base import Objective
from nuqups.propagation.particles import ParticleObjective

log = logging.getLogger(__name__)
PARTICLES = 512
MISMATCH, LOSS = 0.1, 0.01  # as shares of the return: worth a warning, and worth undoing a climb


class CrossChecked(Objective):
    """Logs the sampled return beside its own, and undoes a climb that loses by sampling."""

    loop: ClosedLoop
    seed: int
    name: str  # in warnings
    tolerated_errors = 0.0  # standard errors by which a climb may seem to lose

    @torch.no_grad()
    def _sampled_returns(self, parameters: Tensor) -> Tensor:
        return ParticleObjective(self.loop, PARTICLES, self.seed).paths(parameters).rewards.sum(0)

    def report(self, parameters: Tensor) -> dict[str, float]:
        metrics, returns = super().report(parameters), self._sampled_returns(parameters)
        own, sampled = metrics["predicted_return"], returns.mean().item()
        if not abs(own - sampled) <= MISMATCH * abs(sampled) + standard_error(returns):
            log.warning(
                "Do not trust this prediction: %s gives a return of %.4g, and particles %.4g.",
                *(self.name, own, sampled),
            )
        return metrics | {"sampled_return": sampled}

    def settle(self, before: Tensor, after: Tensor) -> Tensor:
        old, new = self._sampled_returns(before), self._sampled_returns(after)
        tolerance = self.tolerated_errors * standard_error(old - new)
        if (old - new).mean() <= LOSS * old.mean().abs() + tolerance:
            return after
        log.warning(
            "The climb on %s is undone: by particles, it took the return from %.4g to %.4g.",
            *(self.name, old.mean().item(), new.mean().item()),
        )
        return before
