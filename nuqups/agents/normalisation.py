"""Running statistics of the states, and the same policy under new statistics."""

import numpy as np

from nuqups.policies.families import Policy
from nuqups.problem.episode import Episode

Statistics = tuple[np.ndarray, np.ndarray]  # the shift and scale of each feature

FIRST_LAYERS = {"linear": ("readout", "bias"), "mlp": ("hidden", "hidden_bias")}


class Normaliser:
    """Pools the observations' mean and variance over episodes."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.count = 0
        self.moments = np.zeros((2, len(policy.space.observations)))

    def add(self, episode: Episode) -> None:
        moments = episode.summarised().moments
        if moments is None or not np.isfinite(moments).all():
            return
        self.count += episode.steps + 1
        share = (episode.steps + 1) / self.count
        between = share * (1 - share) * (moments[0] - self.moments[0]) ** 2
        self.moments = (1 - share) * self.moments + share * moments
        self.moments[1] += between

    def statistics(self) -> Statistics:
        """Angles are left as they are, and so is a state that has never varied."""
        policy, space = self.policy, self.policy.space
        shift, scale = np.zeros(policy.inputs), np.ones(policy.inputs)
        for i, name in enumerate(space.states):
            if not space.is_angle[i]:
                mean, variance = self.moments[:, space.observations.index(name)]
                # Without a bias, a shift would give the policy one that it cannot undo.
                shift[i] = mean if FIRST_LAYERS[policy.kind][1] in policy.shapes else 0.0
                spread = np.sqrt(variance + (mean - shift[i]) ** 2)
                scale[i] = spread if spread > 1e-9 * abs(mean) else 1.0
        return shift, scale


def re_express(policy: Policy, weights: np.ndarray, old: Statistics, new: Statistics) -> np.ndarray:
    """Weights (n, size) that act under `new` as the given ones do under `old`."""
    matrix, bias = FIRST_LAYERS[policy.kind]
    parts = policy.unpack(policy.pack(weights))
    raw = parts[matrix] / old[1][:, None]
    parts[matrix] = raw * new[1][:, None]
    if bias in parts:
        parts[bias] = parts[bias] + (new[0] - old[0])[None] @ raw
    columns = [part.reshape(len(weights), -1) for part in parts.values()]
    return np.concatenate(columns, -1)[:, : policy.size]
