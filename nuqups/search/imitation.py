"""Policy parameters that reproduce given drives at given states, by least squares."""

import numpy as np
import torch
from torch import Tensor

from nuqups.policies.families import MLP, RBF, Parts, Policy
from nuqups.problem.arrays import farthest_points
from nuqups.problem.space import embed, embedded_spread

RIDGE = 1e-6
WIDTH = 0.7  # of the bumps, relative to the gaps between their centres
# Each squash's slope at 0, so that a drive has the same effect under all of them.
SLOPES = {"sine98": 1.5}


def arrange(policy: Policy, states: Tensor, rng: np.random.Generator) -> Parts:
    """Normalisation and basis functions that suit (N, D) states, with a readout of zeros."""
    parts = {name: states.new_zeros(shape) for name, shape in policy.shapes.items()}
    raw = embed(states, policy.embedded)
    scale = embedded_spread(raw, policy.embedded)
    parts["shift"], parts["scale"] = raw.mean(0, keepdim=True), scale.unsqueeze(0)
    if not policy.bias:
        parts["shift"].zero_()  # it would be a bias by another name
    if isinstance(policy, RBF):
        features = policy.features(parts, states)
        rows, gap = farthest_points(features, policy.units)
        parts["centres"] = features[rows]
        parts["log_widths"] += (WIDTH * gap).clamp_min(0.1).log()
    if isinstance(policy, MLP):
        for name in policy.basis_shapes():
            parts[name] += states.new_tensor(
                rng.normal(size=parts[name].shape) / policy.inputs**0.5
            )
    return parts


def imitate(
    policy: Policy, parts: Parts, states: Tensor, drives: Tensor, ridge: float = RIDGE
) -> Tensor:
    """(C, P) parameters for (C, N, F) drives at (N, D) states, on the basis of `parts`."""
    design = policy.basis(parts, policy.features(parts, states))
    if policy.bias:
        design = torch.cat([design, torch.ones_like(design[:, :1])], -1)
    gram = design.T @ design
    gram.diagonal().add_(ridge * len(design))
    wanted = drives / SLOPES.get(policy.squash, 1.0)
    weights = torch.linalg.solve(gram, design.T @ wanted)
    weights = weights.repeat(1, 1, policy.outputs // drives.shape[-1])
    return with_readouts(policy, parts, weights.flatten(1))


def with_readouts(policy: Policy, parts: Parts, readouts: Tensor) -> Tensor:
    """(C, P) copies of `parts`, each with its row of `readouts`: the readout, then any bias."""
    parameters = policy.join(parts).repeat(len(readouts), 1)
    parameters[:, policy.size - readouts.shape[1] : policy.size] = readouts
    return parameters
