"""Evidence before hope: which policy to recommend."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nuqups.agents.base import Trial
from nuqups.closed_loop import ClosedLoop
from nuqups.models.base import Trajectory
from nuqups.models.transitions import Transitions
from nuqups.policies.controller import Controller
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task
from nuqups.problem.windowed import commanded_rewards, unwindowed
from nuqups.propagation.failure.paths import margin
from nuqups.propagation.particles import Paths
from nuqups.search.conditioning import conditioned
from nuqups.search.scales import is_wide
from nuqups.search.screening import Robust, afterwards, finite_rewards, holding_worth

PARTICLES = 192
LATE = 0.2  # the share of an episode, at its end, that shows whether a policy worked
# As shares of the reward's range:
WORKED = 0.08  # how far a real episode's end may fall short of what the new policy promises
SHORT = 0.3  # and of the best reward there is, since a poor model promises little
SAFER = 0.02  # by how much more a new policy must hold in the end, to replace one that worked
JITTER = 0.015  # holding better by so little is worth no trial
LEAST_GAIN = 0.001  # that is worth a trial
GAIN = 0.03  # and the same as a share of what a policy loses against the best reward
OWN_ACTIONS = 0.1  # of the action's radius: how far logged actions may be from the policy's
UNRELIABLE = 0.05  # of the particles: a policy that fails on so many is not good enough
CHECKED_STEPS = 2000

Tried = tuple[Controller, Trajectory | None]  # None for an episode that did not last


@dataclass(frozen=True)
class Prospect:
    """A policy's rewards on the model, (T, particles), over the horizon and for a while after."""

    task: Task
    rewards: Tensor

    @property
    def late(self) -> Tensor:
        return self.rewards[self.task.steps :].mean(0)

    @property
    def holding(self) -> Tensor:
        return holding_worth(self.task, self.rewards[self.task.steps :])

    @property
    def worth(self) -> Tensor:
        return self.rewards[: self.task.steps].mean(0) + afterwards(self.task) * self.holding


@dataclass(frozen=True)
class Judge:
    """Tries policies on the same particles, with model errors that persist."""

    loop: ClosedLoop
    seen: Tensor
    seed: int
    _simulated: dict[bytes, Paths] = field(default_factory=dict)

    @cached_property
    def _ranking_loop(self) -> ClosedLoop:
        return conditioned(self.loop, self.seen)

    @torch.no_grad()
    def _paths(self, controller: Controller) -> Paths:
        key = controller.parameters.tobytes()
        if key not in self._simulated:
            loop = self._ranking_loop.with_controller(controller)
            particles = Robust(loop, PARTICLES, np.random.default_rng(self.seed))
            self._simulated[key] = particles.paths(self.seen.new_tensor(controller.parameters))
        return self._simulated[key]

    def prospect(self, controller: Controller) -> Prospect:
        return Prospect(self._ranking_loop.task, finite_rewards(self._paths(controller)))

    def worth_trying(self, new: Controller, old: Controller) -> bool:
        """Whether the model expects it to make up a fair share of what the old one loses."""
        after, before, weight = self.prospect(new), self.prospect(old), afterwards(self.loop.task)
        gain, steadier = (
            (after.worth - before.worth).mean(),
            (after.holding - before.holding).mean(),
        )
        gain = gain - weight * steadier.clamp(0, JITTER * self._range)
        loss = (1 + weight) * self._extremes[1] - before.worth.mean().item()
        return bool(gain > max(GAIN * loss, LEAST_GAIN * self._range))

    def reliable(self, prospect: Prospect) -> bool:
        """Whether nearly all the particles end about as well as the best of them."""
        late = prospect.late
        return bool((late < late.quantile(0.9) - SHORT * self._range).double().mean() < UNRELIABLE)

    def failures(self, controller: Controller) -> float:
        """The share of the particles that pass a limit."""
        loop, states = self.loop.with_controller(controller), self._paths(controller).states
        return (margin(loop, states[1 : loop.task.steps + 1]) < 0).any(0).double().mean().item()

    @cached_property
    def _extremes(self) -> tuple[float, float]:
        """Of the reward: over the real states, a little beyond, and at any target."""
        loop, space = self._ranking_loop, self.loop.task.space
        states = [self.seen, 2 * self.seen - self.seen.mean(0)]
        if loop.task.target is not None and not loop.window.setpoints:
            states.append(self.seen.new_tensor([space.vector(loop.task.target, 0.0)]))
        places = torch.cat(states)
        idle = space.action(places.new_zeros(len(places), len(space.actions)))
        rewards = loop.reward(places, idle).nan_to_num(0.0, 0.0, 0.0)
        ended = 0.0 if loop.task.limits else math.inf  # what a step earns after the end
        return min(rewards.min().item(), ended), rewards.max().item()

    @property
    def _range(self) -> float:
        return self._extremes[1] - self._extremes[0]

    def choose(
        self, found: Controller, proven: Controller | None, tried: Sequence[Tried]
    ) -> tuple[Controller, bool]:
        """What to recommend, and whether that has worked on the real system."""
        if proven is None and not any(episode for _, episode in tried):
            return found, False
        new, worked = self.prospect(found), [proven] if proven else []
        for controller, episode in tried:
            worked = [c for c in worked if not same(c, controller)]
            if episode is not None and self._worked(controller, episode, new):
                worked.append(controller)
        if not worked:
            return found, False
        prospects = [self.prospect(controller) for controller in worked]
        best = max(range(len(worked)), key=lambda index: prospects[index].worth.mean().item())
        if self.worth_trying(found, worked[best]) and self._better_untried(new, prospects[best]):
            return found, False
        return worked[best], True

    def has_worked(self, controller: Controller, episode: Trajectory, found: Controller) -> bool:
        return self._worked(controller, episode, self.prospect(found))

    def _worked(self, controller: Controller, episode: Trajectory, promised: Prospect) -> bool:
        """Whether a whole real episode ended about as well as the new policy promises to."""
        task, (observations, actions) = unwindowed(self._ranking_loop.task), episode
        states = task.space.state(observations[1:])
        rewards = commanded_rewards(task, states, actions, controller.setpoints.default or None)
        late, best = rewards[-math.ceil(LATE * len(rewards)) :].mean(), promised.late.median()
        size = max(self._range, abs(best.item()))
        return bool(late >= best - WORKED * size and late >= self._extremes[1] - SHORT * size)

    def _better_untried(self, new: Prospect, old: Prospect) -> bool:
        """Whether the model alone is evidence enough against a policy that has worked.

        From one start, that takes a lower risk, and a low one: all else can wait for its trial.
        From a wide start one real episode says little, so any clear gain at no more risk will do,
        unless the episode can end early.
        """
        gain, safer = new.worth - old.worth, (new.holding - old.holding).mean().item()
        if not gain.mean() > 2 * gain.std() / math.sqrt(len(gain)):
            return False
        wide = is_wide(self.loop, self.seen) and not self.loop.task.limits
        if wide:
            return safer > -0.25 * SAFER * self._range
        if old.late.median() < new.late.median() - SHORT * self._range:
            return False  # a model that denies what really happened is no evidence
        return self.reliable(new) and safer > SAFER * self._range

    def returns(self, controller: Controller) -> tuple[Tensor, Tensor]:
        """Each particle's return by the task's own reward, and the steps that it lasts.

        Beyond the steps that the model predicts, an episode goes on as it stood at their end.
        """
        loop, paths = self.loop.with_controller(controller), self._paths(controller)
        horizon, beyond = loop.task.horizon, max(loop.task.horizon - len(paths.rewards), 0)
        alive = paths.alive[:-1].nan_to_num(0.0)
        rewards = (loop.reward(paths.states[1:], paths.actions) * alive).nan_to_num(0.0, 0.0, 0.0)
        total, steps = (x[:horizon].sum(0) + beyond * x[-3:].mean(0) for x in (rewards, alive))
        return total, steps


def same(controller: Controller, other: Controller) -> bool:
    return np.array_equal(controller.parameters, other.parameters)


def seen_states(loop: ClosedLoop, episodes: Sequence[Trajectory]) -> Tensor:
    """(N, D) real states that cover all the others, as the loop has them."""
    window = replace(loop.window, setpoints=())
    data = Transitions.of(window.system, episodes, window, full=False)
    seen = data.states[data.representative(window.space)]
    commanded = [window.system.index(name) for name in loop.window.setpoints]
    return torch.cat([seen, seen[:, commanded]], -1)


def ran(task: Task, trial: Trial, episode: Episode) -> bool:
    """Whether these are the trial's own actions: a user may tell any log for a trial."""
    assert episode.observations is not None and episode.actions is not None
    actions = episode.actions[:CHECKED_STEPS]
    own = trial.replayed(episode.observations, actions)
    gaps = (own.round() if task.rounded else own) - actions
    return bool(np.abs(gaps / trial.controller.space.action_radius).mean() < OWN_ACTIONS)
