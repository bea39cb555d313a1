"""A wide search among linear policies, whose good regions can be needles."""

import numpy as np
import torch
from torch import Tensor

from nuqups.propagation.particles import ParticleObjective
from nuqups.search.screening import score

BROOD = 8  # children for each parent
FAMILIES = 8  # left at the end
NICHE = 0.25  # policies whose unit actions differ by less, in root mean square, are one family


def evolve(
    objective: ParticleObjective,
    population: Tensor,
    seen: Tensor,
    rounds: int,
    rng: np.random.Generator,
) -> Tensor:
    """The best of each leading family after rounds of mutation, best first.

    A family keeps one place only, so that a broad optimum cannot crowd out a narrow, better one.
    """
    policy, budget = objective.loop.policy, max(len(population) // 2, FAMILIES * BROOD)
    probes = seen[:: 1 + len(seen) // 32]

    def leaders(candidates: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
        order = scores.argsort(descending=True, stable=True)[: BROOD * count]
        ranked = candidates[order]
        actions = policy.space.unit_action(policy(ranked, probes)).flatten(1)
        related = torch.cdist(actions, actions) < NICHE * actions.shape[1] ** 0.5
        chosen = order[~related.tril(-1).any(-1)][:count]
        return candidates[chosen], scores[chosen]

    scores = score(objective, population)
    for count in np.geomspace(budget / BROOD, FAMILIES, rounds).round().astype(int).tolist():
        parents, scores = leaders(population, scores, count)
        children = parents.repeat(budget // len(parents), 1)
        weights = children[:, : policy.size]
        reach = 10 ** rng.uniform(-1.7, -0.5, (len(children), 1))
        noise = weights.new_tensor(reach * rng.normal(size=weights.shape))
        weights += noise * (weights.abs() + 0.1 * weights.abs().mean(-1, keepdim=True))
        population = torch.cat([parents, children])
        scores = torch.cat([scores, score(objective, children)])
    return leaders(population, scores, FAMILIES)[0]
