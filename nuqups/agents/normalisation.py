"""Running statistics of the states, and the same policy under new statistics."""

from typing import Any

import numpy as np

from nuqups.policies.families import Policy
from nuqups.problem.episode import Episode

Statistics = tuple[np.ndarray, np.ndarray]  # the shift and scale of each feature

FIRST_LAYERS = {"linear": ("readout", "bias"), "mlp": ("hidden", "hidden_bias")}

ELITE_SHARE, FEWEST_ELITE, MOST_ELITE = 0.2, 5, 100
FIRST_TIMIDITY, TIMIDITY_DECAY = 10.0, 0.8


class Normaliser:
    """Pools the observations' mean and variance over episodes, as ARS and the paper do."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.count = 0
        self.moments = np.zeros((2, len(policy.space.observations)))

    def add(self, episode: Episode, score: float) -> None:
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
            if not space.is_angle[i] and name not in space.derived:
                mean, variance = self.moments[:, space.observations.index(name)]
                # Without a bias, a shift would give the policy one that it cannot undo.
                shift[i] = mean if FIRST_LAYERS[policy.kind][1] in policy.shapes else 0.0
                spread = np.sqrt(variance + (mean - shift[i]) ** 2)
                scale[i] = spread if spread > 1e-9 * abs(mean) else 1.0
        return shift, scale

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "moments": self.moments.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count, self.moments = state["count"], np.array(state["moments"])


class EliteNormaliser(Normaliser):
    """The median moments of the best episodes, which no runaway episode can inflate.

    A system at rest hardly moves, and gains scaled to so small a spread would throw it about. So
    the first scales are too wide on purpose, by a factor that fades within about 20 episodes.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.best: list[tuple[float, list[list[float]]]] = []  # scores and moments, the best first

    def add(self, episode: Episode, score: float) -> None:
        moments = episode.summarised().moments
        if moments is None or not np.isfinite([score, *moments.flat]).all():
            return
        self.count += 1
        entries = [(score, moments.tolist()), *self.best]
        self.best = sorted(entries, key=lambda entry: -entry[0])[:MOST_ELITE]
        size = max(FEWEST_ELITE, int(ELITE_SHARE * self.count))
        means, variances = np.array([entry[1] for entry in self.best[:size]]).swapaxes(0, 1)
        mean = np.median(means, 0)
        self.moments = np.stack([mean, np.median(variances + (means - mean) ** 2, 0)])

    def statistics(self) -> Statistics:
        shift, scale = super().statistics()
        timidity = FIRST_TIMIDITY * TIMIDITY_DECAY ** (self.count - 1) if self.count else 0.0
        return shift, scale * (1 + timidity)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.best = state["best"]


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
