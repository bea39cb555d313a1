"""The chance of a rare failure, by subset simulation (Au and Beck, 2001).

A path is a function of standard normal values: those of its start, and each step's noise. Each
level keeps the paths that come nearest to a limit, and breeds from them by Metropolis steps that
stay as near. The chance is the product of the shares that were kept.
"""

import math

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require_count
from nuqups.propagation.scenarios import Scenarios, margin

NODES, MIN_NODES = 640, 32  # paths that each level keeps
CHAIN = 10  # paths that each of them breeds, so a level divides the chance by this
NOVELTY = 0.7  # the sd of a child's fresh noise at the first level; later ones have less room
LEVELS = 7  # a chance that is not reached by then is given as 0
TAIL = 1e-15  # the most extreme level of a start


@torch.no_grad()
def failure_chance(
    loop: ClosedLoop, parameters: Tensor, nodes: int = NODES, seed: int = 0
) -> float:
    """That an episode passes one of the task's limits within the steps that the model predicts.

    It takes the model's errors as independent from step to step, and is no certificate.

    Args:
        loop: The task, the model and the policy's structure.
        parameters: The policy's.
        nodes: How many paths are simulated at a time.
        seed: The spread over seeds shows the error.

    Example:
        >>> nuqups.failure_chance(loop, parameters)
    """
    require_count("nodes", nodes, least=MIN_NODES)
    if not loop.task.limits:
        return 0.0
    generator = torch.Generator().manual_seed(seed)
    size = loop.size + 2 * loop.task.steps * len(loop.dynamics.sensor_sd)

    def normal(count: int) -> Tensor:
        return torch.randn(count, size, generator=generator, dtype=torch.float64, device="cpu").to(
            loop.device
        )

    noise = normal(CHAIN * nodes)
    margins = torch.cat([_margins(loop, parameters, part) for part in noise.split(nodes)])
    for level in range(LEVELS):
        nearest, rows = margins.topk(nodes, largest=False)
        if nearest[-1] < 0 or level == LEVELS - 1:
            break
        chain, fresh = [(noise[rows], nearest)], NOVELTY / math.sqrt(1 + level)
        for _ in range(CHAIN - 1):
            parent, own = chain[-1]
            child = math.sqrt(1 - fresh**2) * parent + fresh * normal(nodes)
            found = _margins(loop, parameters, child)
            kept = found <= nearest[-1]
            chain.append((child.where(kept[:, None], parent), found.where(kept, own)))
        noise, margins = map(torch.cat, zip(*chain, strict=True))
    return (margins < 0).double().mean().item() / CHAIN**level


def _margins(loop: ClosedLoop, parameters: Tensor, noise: Tensor) -> Tensor:
    """The least margin along the path of each row."""
    levels = torch.special.ndtr(noise[:, : loop.size]).clamp(TAIL, 1 - TAIL)
    normal = noise[:, loop.size :].reshape(len(noise), loop.task.steps, 2, -1).transpose(0, 2)
    scenarios = Scenarios(loop, loop.start.quantile(levels), loop.task.steps, loop.noise(normal))
    return margin(loop, scenarios.paths(parameters).states[1:]).amin(0)
