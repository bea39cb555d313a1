"""Policy search from each episode's score alone, around any ask/tell optimiser."""

import logging
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch

from gibo import GIBO, Paper, Tunables
from nuqups.agents.base import Agent, Metrics, Trial
from nuqups.agents.baselines.ars import ARS
from nuqups.agents.baselines.generations import Generational
from nuqups.agents.normalisation import (
    FIRST_LAYERS,
    EliteNormaliser,
    Normaliser,
    Statistics,
    re_express,
)
from nuqups.agents.policy_form import PolicyForm
from nuqups.errors import InputError, require
from nuqups.policies.controller import Controller
from nuqups.policies.families import Parts, Policy
from nuqups.problem.arrays import stream
from nuqups.problem.episode import Episode
from nuqups.problem.rest import rest_action
from nuqups.problem.task import Task

NEARLY_WHOLE = 0.9  # of the horizon: logs often lack their last row or two

log = logging.getLogger(__name__)


class Optimiser(Protocol):
    """Maximises. A value of NaN is a failed trial."""

    def ask(self) -> np.ndarray: ...
    def tell(self, x: np.ndarray, y: float) -> None: ...
    def recommend(self) -> np.ndarray: ...
    def remap(self, function: Callable[[np.ndarray], np.ndarray]) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def _zero_parts(policy: Policy) -> Parts:
    return policy.unpack(policy.pack(np.zeros(policy.size)))


def initial_weights(policy: Policy, rest: np.ndarray, seed: int) -> np.ndarray:
    """The zero policy. Hidden units start apart, or no single weight would have any effect."""
    parts = policy.unpack(policy.resting(rest, responsive=True))
    if "hidden" in parts:
        normal = stream(seed, 0, "hidden units").standard_normal(parts["hidden"].shape)
        parts["hidden"] = normal / math.sqrt(policy.inputs)
    return policy.join(parts)[: policy.size]


def weight_ranges(policy: Policy) -> np.ndarray:
    """Ranges over which a layer's weights, on inputs of about 1, span the actions' limits.

    Without limits nothing stops a bad gain from diverging, so the search starts ten times finer.
    """
    span = 2.0 if policy.space.bounded else 0.2
    parts = _zero_parts(policy)
    inputs = {name: policy.inputs if "hidden" in name else policy.basis_size for name in parts}
    ranges = {name: part + span / math.sqrt(inputs[name]) for name, part in parts.items()}
    return policy.join(ranges)[: policy.size]


class BlackBoxAgent(Agent):
    """The optimiser searches offsets from the initial weights, so it always starts at zero."""

    def __init__(
        self,
        task: Task,
        policy: Policy,
        seed: int,
        make_optimiser: Callable[[np.ndarray], Optimiser],
        reward_scale: float = 1.0,
        normaliser: type[Normaliser] = Normaliser,
    ) -> None:
        kinds = " or ".join(f"policy={kind}" for kind in FIRST_LAYERS)
        require(policy.kind in FIRST_LAYERS, f"a black-box agent takes {kinds}, not {policy.kind}")
        valid = isinstance(reward_scale, int | float) and 0 < reward_scale < math.inf
        require(valid, f"agent.reward_scale must be a positive number, not {reward_scale!r}")
        self.form, system = PolicyForm(task, policy), policy
        policy = self.form.searched
        self.task, self.policy, self.reward_scale = task, policy, reward_scale
        self.rest = rest_action(task)
        central = np.allclose(self.rest, task.space.action_centre)
        require(policy.bias or central or not task.rest, "this task.rest needs policy.bias=true")
        self.initial = initial_weights(policy, self.form.idle, seed)
        try:
            self.optimiser = make_optimiser(np.zeros(policy.size))
        except (TypeError, ValueError) as error:
            raise InputError(f"agent, for a policy of {policy.size} weights: {error}") from error
        self.takes_logs = not isinstance(self.optimiser, Generational)
        # Unlimited actions can drive states so far that running statistics never recover.
        self.normalises = task.space.bounded if task.normalize is None else task.normalize
        self.normaliser = normaliser(system)
        self.statistics = self._statistics()
        self.costly = False  # whether any score was negative, so that stopping early may pay
        self.worst_reward = 0.0  # of any decision: what each one missed at a limit is charged
        self._asked: np.ndarray | None = None

    def _controller(self, offsets: np.ndarray) -> Controller:
        parameters = self.policy.pack(self.initial + offsets, *self.statistics)
        return self.form.controller(parameters)

    def _statistics(self) -> Statistics:
        return self.form.statistics(self.normaliser.statistics())

    def _offsets(self, controller: Controller) -> np.ndarray:
        """The same law under today's statistics, since a logged trial may have had others."""
        alike = controller.policy.shapes == self.form.policy.shapes
        require(alike, "the trial was run with another kind or size of policy")
        parameters = self.form.parameters(controller)
        parts = self.policy.unpack(parameters)
        weights, old = parameters[: self.policy.size], (parts["shift"], parts["scale"])
        return re_express(self.policy, weights[None], old, self.statistics)[0] - self.initial

    def ask(self) -> Trial:
        if self._asked is None:
            self._asked = self.optimiser.ask()
        return self.form.trial(self._controller(self._asked))

    def tell(self, trial: Trial | None, episode: Episode) -> Metrics:
        if trial is None:
            raise InputError("a black-box agent needs the policy that a logged episode ran")
        offsets, optimiser = self._offsets(trial.controller), self.optimiser
        asked = offsets if self._asked is None else self._asked
        if isinstance(optimiser, GIBO) and not np.allclose(asked, offsets, rtol=0, atol=1e-9):
            optimiser.cancel(asked)  # the trial was another one, from a log
        score = self._score(episode)
        optimiser.tell(offsets, score / self.reward_scale)
        self._asked = None
        if self.normalises and not episode.failure:
            self._normalise(episode, score)
        if not isinstance(optimiser, GIBO):
            return {}
        mean, sd = optimiser.gradient()
        return {
            "gradient_norm": float(np.linalg.norm(mean)) * self.reward_scale,
            "gradient_sd": float(np.linalg.norm(sd)) * self.reward_scale,
            "lengthscale": float(np.median(optimiser.lengthscales)),
            "noise_sd": optimiser.noise_sd * self.reward_scale,
        }

    def _score(self, episode: Episode) -> float:
        """NaN for a broken episode, and for one that may have gained by being cut short."""
        if episode.failure:
            return math.nan
        bonus = self.task.alive_bonus * episode.steps
        score = episode.total_reward - bonus
        self.costly = self.costly or score < 0
        if episode.rewards is not None:
            self.worst_reward = min(self.worst_reward, episode.worst_reward)
        if episode.ending == "limit":
            return episode.charged(self.task.horizon, self.worst_reward) - bonus
        share = episode.steps / (self.task.horizon * self.task.action_repeat)
        if episode.ending or not 0 < share < 1:  # a return told alone has no steps
            return score
        if share >= NEARLY_WHOLE:
            return min(score, score / share)
        if score > 0 and not self.costly:  # the missing steps could only have added to it
            return score
        log.warning(
            "The episode covers %.0f%% of task.horizon, and its missing steps may have cost "
            "anything: it counts as a failed trial.",
            100 * share,
        )
        return math.nan

    def _normalise(self, episode: Episode, score: float) -> None:
        if episode.ending in ("terminated", "limit") and not self.normaliser.count:
            # Where a fall ends the episode, no state runs away, and pooling learns sooner.
            self.normaliser = Normaliser(self.normaliser.policy)
        self.normaliser.add(episode, score)
        old, new = self.statistics, self._statistics()
        self.optimiser.remap(
            lambda offsets: re_express(self.policy, self.initial + offsets, old, new) - self.initial
        )
        self.statistics = new

    def recommend(self) -> Controller:
        return self._controller(self.optimiser.recommend())

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimiser": self.optimiser.state_dict(),
            **self.normaliser.state_dict(),
            "costly": self.costly,
            "initial": self.initial.tolist(),
            "worst_reward": self.worst_reward,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state_dict(state["optimiser"])
        if "best" not in state:  # a run that began with pooled statistics keeps them
            self.normaliser = Normaliser(self.normaliser.policy)
        self.normaliser.load_state_dict(state)
        if "initial" in state:
            self.initial = np.array(state["initial"])
        elif self.policy.bias:  # format 1 searched from a bias of zero
            self.initial[-self.policy.outputs :] = 0.0
        self.costly = state.get("costly", False)
        self.worst_reward = state.get("worst_reward", 0.0)
        self.statistics, self._asked = self._statistics(), None


# These agents' matrices are small, so all of them compute on the CPU whatever `device` says.


def gibo(task: Task, policy: Policy, seed: int, device: torch.device) -> BlackBoxAgent:
    def make(x0: np.ndarray) -> GIBO:
        # Even where episodes repeat exactly, clipped actions leave bumps that trap an exact GP.
        scale = weight_ranges(PolicyForm(task, policy).searched)
        return GIBO(x0, seed=seed, scale=scale, preset=Tunables(repeats=False))

    return BlackBoxAgent(task, policy, seed, make, normaliser=EliteNormaliser)


def gibo_paper(
    task: Task,
    policy: Policy,
    seed: int,
    device: torch.device,
    reward_scale: float = 1.0,
    **settings: Any,
) -> BlackBoxAgent:
    def make(x0: np.ndarray) -> GIBO:
        return GIBO(x0, seed=seed, preset=Paper(**settings))

    return BlackBoxAgent(task, policy, seed, make, reward_scale)


def ars(
    task: Task, policy: Policy, seed: int, device: torch.device, **settings: Any
) -> BlackBoxAgent:
    return BlackBoxAgent(task, policy, seed, lambda x0: ARS(x0, seed, **settings))


def cmaes(
    task: Task, policy: Policy, seed: int, device: torch.device, **settings: Any
) -> BlackBoxAgent:
    from nuqups.agents.baselines.cmaes import CMAES  # slow to import

    return BlackBoxAgent(task, policy, seed, lambda x0: CMAES(x0, seed, **settings))


def bo(
    task: Task, policy: Policy, seed: int, device: torch.device, **settings: Any
) -> BlackBoxAgent:
    from nuqups.agents.baselines.log_ei import LogEI  # slow to import

    return BlackBoxAgent(task, policy, seed, lambda x0: LogEI(x0, seed, **settings))
