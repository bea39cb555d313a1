"""An unbiased estimate under the learned model, whose errors it takes as independent from step to
step. It is no certificate.
"""

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require_count
from nuqups.propagation.failure.paths import boundary, noise_sizes, passages
from nuqups.propagation.failure.splitting import Splitting

NODES, MIN_NODES = 640, 32
PILOTS = 0.5  # for each node
INFLATION = 1.7, 4.5  # the range of factors on the pilots' noise; most are near the least
PATHS = 32  # failing ones, that are linearised
SHORTEST, CAPS = 2.0, (2.5, 7.0)  # a shift's least length, and the range for its greatest
PROBES, HITS = 128, 3  # paths that try the shifts, and how many must fail for them to be used


class Failures:
    """How a policy fails on the model. `shifts` may be those found for a similar policy."""

    @torch.no_grad()
    def __init__(
        self,
        loop: ClosedLoop,
        parameters: Tensor,
        nodes: int = NODES,
        seed: int = 0,
        shifts: Tensor | None = None,
    ) -> None:
        self.loop, self.parameters, rng = loop, parameters, np.random.default_rng(seed)
        if shifts is None:
            shifts = self._shifts(round(PILOTS * nodes), rng)
            if len(shifts) and not self._lead_to_failure(shifts, rng):
                shifts, nodes = shifts[:0], 2 * nodes  # splitting must do all the work
        self.shifts, self.nodes = shifts, Splitting(loop, parameters, shifts, nodes, rng)
        failed, survived = self.nodes.chance.item(), self.nodes.mass.sum().item()
        self.chance = failed if failed < survived else 1 - survived  # the smaller is known better

    def _shifts(self, count: int, rng: np.random.Generator) -> Tensor:
        """The least noise that makes it fail, in each way that pilots with inflated noise find."""
        factors = np.interp(np.linspace(0, 1, count) ** 4, (0, 1), INFLATION)[:, None]
        noise = factors * rng.standard_normal((count, sum(noise_sizes(self.loop))))
        pilots = passages(self.loop, self.parameters, self.parameters.new_tensor(noise), PATHS)
        if not len(pilots.noise):
            return pilots.noise
        normals, distances, _ = boundary(self.loop, self.parameters, pilots)
        # A pilot that fell may lie far past the edge, so the nearer ones are believed.
        lengths = distances.clamp_min(SHORTEST).minimum(distances.quantile(0.25).clamp(*CAPS))
        return normals * lengths.unsqueeze(-1)

    def _lead_to_failure(self, shifts: Tensor, rng: np.random.Generator) -> bool:
        """Not where it begins with a jump, such as a policy's switch, which has no slope."""
        means = shifts.repeat(PROBES // len(shifts), 1)
        noise = means + means.new_tensor(rng.standard_normal(means.shape))
        return len(passages(self.loop, self.parameters, noise, HITS).noise) == HITS

    @torch.no_grad()
    def gradients(self) -> Tensor:
        """One for each of some failing paths. Their mean is that of the chance's logarithm."""
        return boundary(self.loop, self.parameters, self.nodes.passages(PATHS)).gradients


def failure_chance(
    loop: ClosedLoop, parameters: Tensor, nodes: int = NODES, seed: int = 0
) -> float:
    """That an episode passes one of the task's limits within the steps that the model predicts.

    Args:
        loop: The task, the model and the policy's structure.
        parameters: The policy's.
        nodes: How many at each step.
        seed: The spread over seeds shows the error.

    Example:
        >>> nuqups.failure_chance(loop, parameters)
    """
    require_count("nodes", nodes, least=MIN_NODES)
    return Failures(loop, parameters, nodes, seed).chance if loop.task.limits else 0.0
